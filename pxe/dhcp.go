package pxe

import (
	"context"
	"fmt"
	"sync"

	"bastionctl/internal/listen"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/time/rate"
)

const (
	maxPacket = 4096
	// Strangers may cost a probe or a write to disk each, so they are rationed. Nodes are not.
	strangersPerSecond = 200
)

func (s *Server) serveDHCP(ctx context.Context) (err error) {
	d := &dhcpServer{Config: s.cfg, reported: exchanges{}, ration: rate.NewLimiter(strangersPerSecond, 2*strangersPerSecond)}
	// For a whole cluster at once, and for answers that wait on ARP where nobody is.
	listen.GrowBuffers(s.dhcp, 4<<20)
	if d.socket, err = takeOver(s.dhcp, s.cfg.Address.Addr()); err != nil {
		return fmt.Errorf("serving DHCP: %w", err)
	}
	defer d.socket.close()
	defer d.lending.Wait()
	return listen.Until(ctx, "DHCP", func() error { return d.serve(ctx) }, d.socket.interrupt)
}

// dhcpServer answers nodes in its one loop, since those answers wait for nothing.
type dhcpServer struct {
	Config
	socket   socket
	reported exchanges
	ration   *rate.Limiter
	lending  sync.WaitGroup
}

func (d *dhcpServer) serve(ctx context.Context) error {
	for buffer := make([]byte, maxPacket); ctx.Err() == nil; {
		packet, err := d.socket.receive(buffer)
		if err != nil {
			return err
		}
		req, err := dhcpv4.FromBytes(packet)
		if err != nil || req.OpCode != dhcpv4.OpcodeBootRequest || len(req.ClientHWAddr) != 6 {
			d.Log.Debug("ignoring a packet that is no DHCP request", "err", err)
		} else if g := d.decide(ctx, req); g.kind != dhcpv4.MessageTypeNone {
			d.answer(req, g)
		}
	}
	return nil
}

func (d *dhcpServer) decide(ctx context.Context, req *dhcpv4.DHCPv4) grant {
	if !d.concernsUs(req) {
		return grant{}
	}
	machine, known := d.Inventory.ByMAC(req.ClientHWAddr)
	if !known {
		if d.ration.Allow() {
			d.lending.Go(func() { d.answerStranger(ctx, req) })
		}
		return grant{}
	}
	switch req.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		d.reportOffer(req, machine)
	case dhcpv4.MessageTypeDecline:
		d.Inventory.Observe(machine.Name, Declined, machine.IP.String())
	}
	return d.assign(req, machine)
}

func (d *dhcpServer) answerStranger(ctx context.Context, req *dhcpv4.DHCPv4) {
	if g, err := d.lend(ctx, req); err != nil && ctx.Err() == nil {
		d.Log.Warn("lending an address", "mac", req.ClientHWAddr.String(), "err", err)
	} else if g.kind != dhcpv4.MessageTypeNone {
		if borrower, due := d.Inventory.ByIP(g.ip); due {
			g.boot = borrower.Boot
		}
		d.answer(req, g)
	}
}

func (d *dhcpServer) answer(req *dhcpv4.DHCPv4, g grant) {
	resp := d.reply(req, g)
	if err := d.socket.send(resp.ToBytes(), destination(resp)); err != nil {
		d.Log.Debug("answering DHCP", "to", destination(resp), "err", err)
	}
}

func (d *dhcpServer) reportOffer(req *dhcpv4.DHCPv4, machine Machine) {
	switch from := classify(req); {
	case from == system || !d.reported.add(req):
	case from == foreign:
		d.Inventory.Observe(machine.Name, Unsupported, fmt.Sprintf("no loader for firmware %v; set it to x86-64 UEFI or BIOS", req.ClientArch()))
	default:
		d.Inventory.Offered(machine.Name, req.ClientHWAddr, string(from))
	}
}

// exchanges holds each node's latest transaction, to tell a retransmission
// from a new attempt.
type exchanges map[[6]byte]dhcpv4.TransactionID

// add records req's exchange and reports whether it is new.
func (e exchanges) add(req *dhcpv4.DHCPv4) bool {
	mac := [6]byte(req.ClientHWAddr)
	id, seen := e[mac]
	e[mac] = req.TransactionID
	return !seen || id != req.TransactionID
}
