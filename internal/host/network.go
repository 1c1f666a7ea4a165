package host

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"bastionctl/firewall"
	"bastionctl/internal/config"
	"bastionctl/internal/hostssh"
)

// policy keeps open every port that sshd has now, so it can lock no admin out.
func policy(ctx context.Context, cfg config.Config) firewall.Policy {
	sshd, _ := hostssh.Read(ctx) // a broken sshd is no reason to go without a firewall
	tcp := slices.Concat([]uint16{cfg.SSH.Port, cfg.SSH.AdminPort}, sshd.Ports, cfg.Firewall.OpenTCP)
	slices.Sort(tcp)
	return firewall.Policy{LAN: cfg.Network.LAN, Cluster: cfg.Network.Address, WAN: cfg.Network.WAN, TCP: slices.Compact(tcp), UDP: cfg.Firewall.OpenUDP}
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

// Uplinks returns the interfaces that have a default route.
func Uplinks() (names []string, err error) {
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
