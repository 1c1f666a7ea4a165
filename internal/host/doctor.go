package host

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"bastionctl/firewall"
	"bastionctl/internal/advice"
	"bastionctl/internal/config"
	"bastionctl/internal/dns"
	"bastionctl/internal/listen"
	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

// offerTime allows for dnsmasq, which pings an address for three seconds before it offers it.
const offerTime = 4 * time.Second

// Diagnose adds to Check what would let the daemon start and then not work. It
// changes nothing. Without a lan in cfg, it leaves out what depends on that.
// Nodes are MACs that another DHCP server may have been told about.
func Diagnose(ctx context.Context, cfg config.Config, nodes []net.HardwareAddr) []advice.Finding {
	err := errors.Join(Check(ctx, cfg), checkHolders(cfg))
	if cfg.Network.LAN != "" {
		err = errors.Join(err, firewall.Obstacles(ctx, cfg.Network.LAN), checkRivals(ctx, cfg.Network, nodes))
	}
	return advice.All(err)
}

func checkHolders(cfg config.Config) (err error) {
	own, anywhere := cfg.Network.Address.Addr(), netip.IPv4Unspecified()
	for _, port := range []struct {
		service, protocol string
		addr              netip.Addr
		number            uint16
	}{
		{"DHCP", "udp", anywhere, pxe.DHCPPort}, {"TFTP", "udp", own, pxe.TFTPPort}, {"DNS", "udp", own, dns.Port},
		{"boot files", "tcp", own, pxe.HTTPPort}, {"nodes' links", "tcp", own, wire.Port},
		{"users' SSH", "tcp", anywhere, cfg.SSH.Port}, {"admins' SSH", "tcp", anywhere, cfg.SSH.AdminPort},
	} {
		holder, held := listen.Endpoint{Interface: cfg.Network.LAN, Addr: netip.AddrPortFrom(port.addr, port.number)}.Holder(port.protocol)
		forSSH := strings.HasSuffix(port.service, "SSH")
		// Install moves sshd by itself, and systemd holds sockets for both it and the proxy.
		if !held || holder.Name == "bastionctl" || forSSH && slices.Contains([]string{"sshd", "systemd"}, holder.Name) {
			continue
		}
		finding := advice.Problem("%s holds %s port %d, which is needed for %s", holder, strings.ToUpper(port.protocol), port.number, port.service)
		switch {
		case forSSH:
			err = errors.Join(err, finding.Do("stop it, or after `init` set another port under [ssh] in %s", config.Path))
		case holder.Name == "systemd":
			err = errors.Join(err, finding.Do("disable the unit that `systemctl list-sockets` shows for that port"))
		case holder.Name == "dnsmasq":
			err = errors.Join(err, finding.Do("stop it, or give it bind-interfaces and one interface= that is not the cluster's; after `install`, `node import` takes its hosts"))
		case port.number == pxe.DHCPPort:
			err = errors.Join(err, finding.Do("stop it; after `install`, `node import` takes its hosts"))
		default:
			err = errors.Join(err, finding.Do("stop it, or have it listen on other addresses than the cluster's"))
		}
	}
	return err
}

func checkRivals(ctx context.Context, network config.Network, nodes []net.HardwareAddr) error {
	iface, _ := net.InterfaceByName(network.LAN)
	switch {
	case iface == nil:
		return nil // Check reports that
	case iface.Flags&net.FlagUp == 0:
		return advice.Problem("%s is down, so no other DHCP server can be looked for", iface.Name).Do("ip link set %s up, and run this again", iface.Name)
	case iface.Flags&net.FlagRunning == 0:
		return advice.Problem("%s has no link", iface.Name).Do("check its cable and the cluster's switch")
	}
	servers, err := pxe.Servers(ctx, iface.Name, nodes, offerTime)
	for _, server := range servers {
		err = errors.Join(err, advice.Problem("another DHCP server, %s, answers on %s, and nodes may take its offer", server, iface.Name).
			Do("turn it off; if it knows the nodes, `bastionctl node import` takes its configuration"))
	}
	return err
}
