package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"bastionctl/internal/listen"
)

// Shut lists the ports, like "tcp/443", on which this host listens to the
// outside and which p closes. They are sorted by protocol and number.
func Shut(p Policy) ([]string, error) {
	tcp, tcpErr := listen.Sockets("tcp")
	udp, udpErr := listen.Sockets("udp")
	return p.shut(append(tcp, udp...)), errors.Join(tcpErr, udpErr)
}

func (p Policy) shut(all []listen.Socket) []string {
	slices.SortFunc(all, func(a, b listen.Socket) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Addr.Port(), b.Addr.Port()))
	})
	var ports []string
	for _, l := range all {
		if p.facesOutside(l) && !p.admits(l) {
			ports = append(ports, fmt.Sprintf("%s/%d", l.Protocol, l.Addr.Port()))
		}
	}
	return slices.Compact(ports)
}

func (p Policy) facesOutside(l listen.Socket) bool {
	if l.Device != "" && (l.Device == "lo" || l.Device == p.LAN) {
		return false
	}
	return !l.Addr.Addr().IsLoopback() && !p.Cluster.Contains(l.Addr.Addr())
}

func (p Policy) admits(l listen.Socket) bool {
	const dhcpClient, dhcp6Client = 68, 546
	port := l.Addr.Port()
	if l.Protocol == "tcp" {
		return slices.Contains(p.TCP, port)
	}
	return slices.Contains(p.UDP, port) || port == dhcpClient || port == dhcp6Client
}
