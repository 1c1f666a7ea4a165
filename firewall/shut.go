package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A listener is a socket of this host that waits for anyone.
type listener struct {
	protocol string // "tcp" or "udp"
	addr     netip.AddrPort
	device   string // empty unless it is bound to one
}

// Shut lists the ports, like "tcp/443", on which this host listens to the
// outside and which p closes. They are sorted by protocol and number.
func Shut(p Policy) ([]string, error) {
	all, err := listeners()
	if err != nil {
		return nil, fmt.Errorf("listing this host's open ports: %w", err)
	}
	return p.shut(all), nil
}

func (p Policy) shut(all []listener) []string {
	slices.SortFunc(all, func(a, b listener) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.addr.Port(), b.addr.Port()))
	})
	var ports []string
	for _, l := range all {
		if p.facesOutside(l) && !p.admits(l) {
			ports = append(ports, fmt.Sprintf("%s/%d", l.protocol, l.addr.Port()))
		}
	}
	return slices.Compact(ports)
}

func (p Policy) facesOutside(l listener) bool {
	if l.device != "" && (l.device == "lo" || l.device == p.LAN) {
		return false
	}
	return !l.addr.Addr().IsLoopback() && !p.Cluster.Contains(l.addr.Addr())
}

func (p Policy) admits(l listener) bool {
	const dhcpClient, dhcp6Client = 68, 546
	port := l.addr.Port()
	if l.protocol == "tcp" {
		return slices.Contains(p.TCP, port)
	}
	return slices.Contains(p.UDP, port) || port == dhcpClient || port == dhcp6Client
}

// listeners asks sock_diag, because /proc/net does not show a socket's device.
func listeners() ([]listener, error) {
	var all []listener
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		tcp, tcpErr := netlink.SocketDiagTCP(family)
		udp, udpErr := netlink.SocketDiagUDP(family)
		for _, err := range []error{tcpErr, udpErr} {
			// A dump is interrupted when a socket comes or goes meanwhile.
			if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
				return nil, err
			}
		}
		all = append(all, inState(tcp, "tcp", netlink.TCP_LISTEN)...)
		all = append(all, inState(udp, "udp", netlink.TCP_CLOSE)...) // which for UDP means unconnected
	}
	return all, nil
}

func inState(sockets []*netlink.Socket, protocol string, state uint8) []listener {
	var found []listener
	for _, socket := range sockets {
		if socket.State != state {
			continue
		}
		addr, _ := netip.AddrFromSlice(socket.ID.Source)
		l := listener{protocol: protocol, addr: netip.AddrPortFrom(addr.Unmap(), socket.ID.SourcePort)}
		if device, err := net.InterfaceByIndex(int(socket.ID.Interface)); err == nil {
			l.device = device.Name
		}
		found = append(found, l)
	}
	return found
}
