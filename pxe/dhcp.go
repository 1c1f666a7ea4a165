package pxe

import (
	"context"
	"fmt"
	"net"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"
)

func (s *Server) serveDHCP(ctx context.Context) error {
	d := &dhcpServer{Config: s.cfg, conn: ipv4.NewPacketConn(s.dhcp), reported: exchanges{}}
	return runUntil(ctx, "DHCP", d.serve, func() { s.dhcp.Close() })
}

// dhcpServer answers one packet at a time, since no answer waits for anything.
type dhcpServer struct {
	Config
	conn     *ipv4.PacketConn
	reported exchanges
}

func (d *dhcpServer) serve() error {
	buf := make([]byte, 4096)
	for {
		n, _, from, err := d.conn.ReadFrom(buf)
		if err != nil {
			return err
		}
		req, err := dhcpv4.FromBytes(buf[:n])
		if err != nil || req.OpCode != dhcpv4.OpcodeBootRequest || len(req.ClientHWAddr) != 6 {
			d.Log.Debug("ignoring a packet that is no DHCP request", "from", from, "err", err)
			continue
		}
		if err := d.answer(req); err != nil {
			d.Log.Warn("answering DHCP", "mac", req.ClientHWAddr.String(), "err", err)
		}
	}
}

func (d *dhcpServer) answer(req *dhcpv4.DHCPv4) error {
	machine, known := d.Inventory.ByMAC(req.ClientHWAddr)
	if !known {
		d.report(req, "", Stranger, req.ClientHWAddr.String())
		return nil
	}
	resp, err := reply(req, machine, d.Address)
	if resp == nil {
		return err
	}
	if resp.MessageType() == dhcpv4.MessageTypeOffer {
		d.reportOffer(req, machine)
	}
	// The interface may have other addresses, which the kernel could prefer.
	source := &ipv4.ControlMessage{Src: d.Address.Addr().AsSlice()}
	_, err = d.conn.WriteTo(resp.ToBytes(), source, net.UDPAddrFromAddrPort(destination(req, resp)))
	return err
}

func (d *dhcpServer) reportOffer(req *dhcpv4.DHCPv4, machine Machine) {
	switch from := classify(req); from {
	case bios, uefi, ipxe:
		d.report(req, machine.Name, Offered, string(from))
	case foreign:
		d.report(req, machine.Name, Unsupported,
			fmt.Sprintf("no loader for firmware %v; set it to x86-64 UEFI or BIOS PXE", req.ClientArch()))
	}
}

func (d *dhcpServer) report(req *dhcpv4.DHCPv4, name string, step Step, detail string) {
	if d.reported.add(req) {
		d.Inventory.Observe(name, step, detail)
	}
}

// exchanges holds each MAC's latest transaction, to tell a retransmission
// from a new attempt.
type exchanges map[[6]byte]dhcpv4.TransactionID

const maxExchanges = 4096

// add records req's exchange and reports whether it is new.
func (e exchanges) add(req *dhcpv4.DHCPv4) bool {
	mac := [6]byte(req.ClientHWAddr)
	if id, ok := e[mac]; ok && id == req.TransactionID {
		return false
	}
	if len(e) >= maxExchanges {
		clear(e) // strangers are without number, and forgetting only repeats a report
	}
	e[mac] = req.TransactionID
	return true
}
