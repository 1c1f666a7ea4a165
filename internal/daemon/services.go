package daemon

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"bastionctl/internal/clock"
	"bastionctl/internal/config"
	"bastionctl/internal/dns"
	"bastionctl/internal/listen"
)

// Nodes can do without our DNS and time, and the host may have servers of its
// own on those ports. So a failure of either shows in `status`, and stops nothing.
type sideServices struct{ failures sync.Map }

func (s *sideServices) keep(ctx context.Context, name string, open func() (serve func(context.Context) error, _ error)) {
	for {
		serve, err := open()
		if serve != nil {
			s.failures.Delete(name)
			err = serve(ctx)
		}
		if err != nil {
			s.failures.Store(name, err.Error())
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncEvery):
		}
	}
}

func (s *sideServices) problems() (problems []string) {
	for _, failure := range s.failures.Range {
		problems = append(problems, failure.(string))
	}
	slices.Sort(problems)
	return problems
}

func (d *daemon) openDNS() (func(context.Context) error, error) {
	network := d.cfg.Network
	server := &dns.Server{
		Zone:     dns.Zone{Domain: network.DomainName(), Address: network.Address, Lookup: d.lookUpName, Name: d.lookUpAddress},
		Upstream: func() []netip.AddrPort { return d.keeper.latest.Load().upstream },
	}
	if err := server.Listen(network.LAN); err != nil {
		return nil, err
	}
	return server.Serve, nil
}

func (d *daemon) lookUpName(name string) (netip.Addr, bool) {
	if name == "bastion" {
		return d.cfg.Network.Address.Addr(), true
	}
	n, found := d.cluster.ByName(name)
	return n.IP, found
}

func (d *daemon) lookUpAddress(ip netip.Addr) (string, bool) {
	if ip == d.cfg.Network.Address.Addr() {
		return "bastion", true
	}
	n, found := d.cluster.ByIP(ip)
	return n.Name, found
}

// openTime leaves the port to an NTP server of the host's, which has the same clock.
func (d *daemon) openTime() (func(context.Context) error, error) {
	network := d.cfg.Network
	conn, err := listen.Endpoint{Service: "time", Interface: network.LAN, Addr: netip.AddrPortFrom(network.Address.Addr(), clock.Port), Shared: true}.UDP()
	if errors.Is(err, listen.ErrHeld) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return clock.Serve(ctx, conn, network.Address) }, nil
}

const resolvConf = "/etc/resolv.conf"

// upstream leaves out our own server, which the bastion may be using.
func upstream(network config.Network) (servers []netip.AddrPort) {
	for _, ip := range dns.ReadResolver(resolvConf).Servers {
		if ip != network.Address.Addr() {
			servers = append(servers, netip.AddrPortFrom(ip, dns.Port))
		}
	}
	return servers
}

// resolvers returns a node's resolv.conf. After the bastion come its own name
// servers, which a node reaches through NAT while the daemon is stopped.
func resolvers(network config.Network) []string {
	lines, search := []string{"nameserver " + network.Address.Addr().String()}, []string{network.DomainName()}
	for _, path := range []string{resolvConf, "/run/systemd/resolve/resolv.conf"} {
		own := dns.ReadResolver(path)
		for _, ip := range own.Servers {
			if ip.Is4() && !ip.IsLoopback() && ip != network.Address.Addr() {
				lines = append(lines, "nameserver "+ip.String())
			}
		}
		if len(search) == 1 {
			search = append(search, own.Search...)
		}
		if len(lines) > 1 {
			break
		}
	}
	return append(lines, "search "+strings.Join(search, " "), "options timeout:2")
}
