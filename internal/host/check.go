// Package host sets up the machine that the daemon is a guest on: its address,
// firewall, units and sshd.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"bastionctl/internal/accounts"
	"bastionctl/internal/advice"
	"bastionctl/internal/config"
	"bastionctl/internal/hostssh"
	"bastionctl/nfs"
	"bastionctl/pxe"
)

const (
	// ProxyUser is the account of the SSH proxy.
	ProxyUser = "bastion-proxy"
	// StateDir holds all that the daemon learns.
	StateDir = "/var/lib/bastion"
)

// RequireRoot fails for anyone else.
func RequireRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("this needs root: run it with sudo")
	}
	return nil
}

// Check reports all that keeps this machine from serving cfg. It changes nothing.
func Check(ctx context.Context, cfg config.Config) error {
	err := errors.Join(cmp.Or(checkPackages(), hostssh.Check()), checkInterface(cfg.Network.LAN), checkInterface(cfg.Network.WAN),
		checkOverlap(cfg.Network), checkUplink(cfg.Network), checkPinned(cfg.Network.Address), checkSession(ctx, cfg), checkKeyring(cfg))
	directory, loadErr := accounts.Load(ctx)
	if loadErr != nil {
		return errors.Join(err, loadErr)
	}
	// Whoever runs this with sudo is an admin, whatever their groups.
	if caller, found, _ := accounts.FindUser(ctx, cmp.Or(os.Getenv("SUDO_USER"), "root")); found && !slices.ContainsFunc(directory.Admins, func(u accounts.User) bool { return u.Name == caller.Name }) {
		directory.Admins = append(directory.Admins, caller)
	}
	return errors.Join(err, CheckShares(Shares(cfg), directory.Admins))
}

func checkPackages() error {
	var missing []string
	for _, need := range []struct{ program, pkg string }{{"nft", "nftables"}, {"exportfs", "nfs-kernel-server"}, {"sshd", "openssh-server"}} {
		if _, err := exec.LookPath(need.program); err != nil {
			missing = append(missing, need.pkg)
		}
	}
	if pxe.CheckLoaders(pxe.DefaultLoaderDir) != nil {
		missing = append(missing, "ipxe")
	}
	if len(missing) > 0 {
		return advice.Problem("packages are missing").Do("apt install %s", strings.Join(missing, " "))
	}
	return nil
}

func checkInterface(name string) error {
	if _, err := net.InterfaceByName(name); err == nil || name == "" {
		return nil
	}
	all, _ := net.Interfaces() // only for the hint
	var names []string
	for _, iface := range all {
		if iface.Flags&net.FlagLoopback == 0 {
			names = append(names, iface.Name)
		}
	}
	return advice.Problem("there is no interface %q", name).Do("this machine has %s; name one of those", strings.Join(names, ", "))
}

// checkOverlap keeps the firewall from taking the admin's own network for the cluster's.
// A wider route does no harm to the cluster, but one within its network would take nodes' traffic.
func checkOverlap(network config.Network) error {
	overlap := func(other netip.Prefix, link int) error {
		if iface, _ := net.InterfaceByIndex(link); iface != nil && iface.Name != network.LAN && other.Overlaps(network.Address) {
			return advice.Problem("%s overlaps %s on %s", network.Address, other, iface.Name).Do("choose another network for the cluster")
		}
		return nil
	}
	addresses, addressErr := netlink.AddrList(nil, netlink.FAMILY_V4)
	routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_V4)
	err := errors.Join(addressErr, routeErr)
	for _, address := range addresses {
		other, _ := netip.ParsePrefix(address.IPNet.String())
		err = cmp.Or(err, overlap(other, address.LinkIndex))
	}
	for _, route := range routes {
		if other, _ := netip.ParsePrefix(route.Dst.String()); other.Bits() >= network.Address.Bits() {
			err = cmp.Or(err, overlap(other, route.LinkIndex))
		}
	}
	return err
}

func checkUplink(network config.Network) error {
	uplinks, err := defaultRoutes()
	if slices.Contains(uplinks, network.LAN) && !network.LANHasDefaultRoute {
		return advice.Problem("%s has the default route, so other people's machines are probably on it", network.LAN).
			Do("name the interface that faces the nodes, or use init's --lan-has-default-route")
	}
	return err
}

// checkSession keeps the firewall from closing the port that the admin came in
// by, which a socket unit or a command line may have set behind sshd's back.
func checkSession(ctx context.Context, cfg config.Config) error {
	if port, ok := hostssh.SessionPort(); ok && !slices.Contains(policy(ctx, cfg).TCP, port) {
		return advice.Problem("you are logged in on port %d, which sshd's own settings do not name and the firewall would close", port).
			Do("add `Port %d` to /etc/ssh/sshd_config", port)
	}
	return nil
}

// Keyring returns where users' keys are found.
func Keyring(cfg config.Config) accounts.Keyring {
	return accounts.Keyring{Homes: cfg.Storage.Homes, Authorities: cfg.SSH.TrustedUserCAKeys}
}

func checkKeyring(cfg config.Config) error {
	if err := Keyring(cfg).Check(); err != nil {
		return fmt.Errorf("ssh.trusted_user_ca_keys: %w", err)
	}
	return nil
}

// Shares returns what the bastion exports.
func Shares(cfg config.Config) []nfs.Share {
	return []nfs.Share{{Path: cfg.Storage.Homes, MountPoint: "/home"}}
}

// CheckShares refuses a share from which an admin's shell would read its keys
// or start-up files. An admin without a shell is a cluster user who has just
// been put in an admin group: that is no reason to take /home from everyone,
// and sshd bars them instead.
func CheckShares(shares []nfs.Share, admins []accounts.User) error {
	var homes []nfs.Home
	for _, admin := range admins {
		if admin.HasShell() {
			homes = append(homes, nfs.Home{User: admin.Name, Dir: admin.Home})
		}
	}
	return nfs.Check(shares, homes)
}
