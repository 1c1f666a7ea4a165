package host

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"

	"bastionctl/firewall"
	"bastionctl/internal/config"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/run"
)

// policy keeps open every port that sshd has now, so it can lock no admin out.
func policy(ctx context.Context, cfg config.Config) firewall.Policy {
	sshd, _ := hostssh.Read(ctx) // a broken sshd is no reason to go without a firewall
	tcp := slices.Concat([]uint16{cfg.SSH.Port, cfg.SSH.AdminPort}, sshd.Ports, cfg.Firewall.OpenTCP)
	slices.Sort(tcp)
	return firewall.Policy{LAN: cfg.Network.LAN, Cluster: cfg.Network.Address, WAN: cfg.Network.WAN, TCP: slices.Compact(tcp), UDP: cfg.Firewall.OpenUDP}
}

// shut lists what the firewall will close. NFS, which has a score of ports, is one word.
func shut(ctx context.Context, cfg config.Config) ([]string, error) {
	ports, err := firewall.Shut(policy(ctx, cfg))
	registered, _ := run.Output(ctx, "rpcinfo") // without it, they are all listed
	rpc := map[string]bool{}
	for _, match := range rpcAddress.FindAllStringSubmatch(registered, -1) {
		high, _ := strconv.Atoi(match[2])
		low, _ := strconv.Atoi(match[3])
		rpc[fmt.Sprintf("%s/%d", match[1], high<<8|low)] = true
	}
	if others := slices.DeleteFunc(slices.Clone(ports), func(port string) bool { return rpc[port] }); len(others) < len(ports) {
		ports = slices.Insert(others, 0, "NFS")
	}
	return ports, err
}

// The port's two bytes follow the address, as in "tcp 0.0.0.0.8.1" (RFC 5665).
var rpcAddress = regexp.MustCompile(`(tcp|udp)6?\s+\S+\.(\d+)\.(\d+)\s`)

// MendNetwork puts back the firewall and the address if something has taken
// either away, as `nft flush ruleset` and network managers do.
func MendNetwork(ctx context.Context, cfg config.Config) (mended bool, err error) {
	iface, err := net.InterfaceByName(cfg.Network.LAN)
	if err != nil {
		return false, fmt.Errorf("finding the interface %s: %w", cfg.Network.LAN, err)
	}
	addresses, err := iface.Addrs()
	if err != nil {
		return false, err
	}
	ours := func(a net.Addr) bool { return a.String() == cfg.Network.Address.String() }
	if _, err := firewall.Show(ctx); err == nil && slices.ContainsFunc(addresses, ours) {
		return false, nil
	}
	return true, NetworkUp(ctx, cfg)
}

// NetworkUp loads the firewall, and then gives the cluster's interface its address.
func NetworkUp(ctx context.Context, cfg config.Config) error {
	if err := firewall.Apply(ctx, policy(ctx, cfg)); err != nil {
		return err
	}
	link, err := netlink.LinkByName(cfg.Network.LAN)
	// Early in a boot the card may still lack its driver or its name.
	for deadline := time.Now().Add(time.Minute); err != nil && ctx.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(200 * time.Millisecond)
		link, err = netlink.LinkByName(cfg.Network.LAN)
	}
	if err != nil {
		return fmt.Errorf("finding the interface %s: %w", cfg.Network.LAN, err)
	}
	address, err := netlink.ParseAddr(cfg.Network.Address.String())
	if err == nil {
		err = netlink.AddrReplace(link, address)
	}
	if err != nil {
		return fmt.Errorf("giving %s its address: %w", cfg.Network.LAN, err)
	}
	return netlink.LinkSetUp(link)
}

// PrivateNetworks returns the networks that the bastion is on and that do not
// lead outside: the cluster's, and any for management.
func PrivateNetworks(cfg config.Config) []netip.Prefix {
	private := []netip.Prefix{cfg.Network.Address.Masked()}
	uplinks, _ := defaultRoutes() // without them, more counts as private
	links, _ := netlink.LinkList()
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.Flags&net.FlagLoopback != 0 || attrs.Name == cfg.Network.WAN || slices.Contains(uplinks, attrs.Name) || isInternalBridge(link, links) {
			continue
		}
		addresses, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.IPNet.String()); err == nil {
				private = append(private, prefix.Masked())
			}
		}
	}
	return private
}

// isInternalBridge finds the likes of docker0. No cable leads there, and on a
// node the same addresses are the node's own containers.
func isInternalBridge(link netlink.Link, all []netlink.Link) bool {
	return link.Type() == "bridge" && !slices.ContainsFunc(all, func(port netlink.Link) bool {
		return port.Attrs().MasterIndex == link.Attrs().Index && port.Type() != "veth" && port.Type() != "tuntap"
	})
}

// defaultRoutes returns the interfaces that have a default route.
func defaultRoutes() (names []string, err error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, route := range routes {
		if route.Dst != nil && !route.Dst.IP.IsUnspecified() {
			continue
		}
		if iface, err := net.InterfaceByIndex(route.LinkIndex); err == nil {
			names = append(names, iface.Name)
		}
	}
	return names, err
}
