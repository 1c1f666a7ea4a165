package pxe

import (
	"context"
	"fmt"
	"net"
	"sync"

	"bastionctl/internal/listen"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"
	"golang.org/x/time/rate"
)

const (
	maxPacket = 4096
	// batchSize is how many requests one system call takes, and how many answers the next sends.
	batchSize = 32
	// Strangers may cost a probe or a write to disk each, so they are rationed. Nodes are not.
	strangersPerSecond = 200
)

func (s *Server) serveDHCP(ctx context.Context) error {
	d := &dhcpServer{
		Config: s.cfg, conn: ipv4.NewPacketConn(s.dhcp), reported: exchanges{}, ration: rate.NewLimiter(strangersPerSecond, 2*strangersPerSecond),
		// The interface may have other addresses, which the kernel could prefer.
		source: (&ipv4.ControlMessage{Src: s.cfg.Address.Addr().AsSlice()}).Marshal(),
	}
	// For a whole cluster at once, and for answers that wait on ARP where nobody is.
	listen.GrowBuffers(s.dhcp, 4<<20)
	defer d.lending.Wait()
	return listen.Until(ctx, "DHCP", func() error { return d.serve(ctx) }, func() { s.dhcp.Close() })
}

// dhcpServer answers nodes in its one loop, since those answers wait for nothing.
type dhcpServer struct {
	Config
	conn     *ipv4.PacketConn
	source   []byte
	reported exchanges
	ration   *rate.Limiter
	lending  sync.WaitGroup
}

func (d *dhcpServer) serve(ctx context.Context) error {
	requests := make([]ipv4.Message, batchSize)
	for i := range requests {
		requests[i].Buffers = [][]byte{make([]byte, maxPacket)}
	}
	for answers := []ipv4.Message(nil); ; answers = answers[:0] {
		n, err := d.conn.ReadBatch(requests, 0)
		if err != nil {
			return err
		}
		for _, packet := range requests[:n] {
			req, err := dhcpv4.FromBytes(packet.Buffers[0][:packet.N])
			if err != nil || req.OpCode != dhcpv4.OpcodeBootRequest || len(req.ClientHWAddr) != 6 {
				d.Log.Debug("ignoring a packet that is no DHCP request", "from", packet.Addr, "err", err)
			} else if g := d.decide(ctx, req); g.kind != dhcpv4.MessageTypeNone {
				answers = append(answers, d.message(req, g))
			}
		}
		d.send(answers...)
	}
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
		d.send(d.message(req, g))
	}
}

func (d *dhcpServer) message(req *dhcpv4.DHCPv4, g grant) ipv4.Message {
	resp := d.reply(req, g)
	return ipv4.Message{Buffers: [][]byte{resp.ToBytes()}, OOB: d.source, Addr: net.UDPAddrFromAddrPort(destination(resp))}
}

// send goes on past an answer that the kernel refuses.
func (d *dhcpServer) send(answers ...ipv4.Message) {
	for len(answers) > 0 {
		sent, err := d.conn.WriteBatch(answers, 0)
		if err != nil {
			d.Log.Debug("answering DHCP", "to", answers[0].Addr, "err", err)
			sent = 1
		}
		answers = answers[sent:]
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
