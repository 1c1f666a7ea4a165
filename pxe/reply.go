package pxe

import (
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

const (
	dhcpServerPort = 67
	dhcpClientPort = 68

	// Addresses are fixed, so no lease is recorded and its length matters little.
	leaseTime = 24 * time.Hour
)

// reply builds the answer to a known machine's request, or nil for silence.
func reply(req *dhcpv4.DHCPv4, machine Machine, server netip.Prefix) (*dhcpv4.DHCPv4, error) {
	kind := replyType(req, machine, server)
	if kind == dhcpv4.MessageTypeNone {
		return nil, nil
	}
	us := net.IP(server.Addr().AsSlice())
	resp, err := dhcpv4.NewReplyFromRequest(req,
		dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(us)))
	if err != nil {
		return nil, err
	}
	if kind == dhcpv4.MessageTypeNak {
		resp.SetBroadcast() // tells a relay that the client's address is no good
		return resp, nil
	}
	if kind == dhcpv4.MessageTypeAck {
		resp.ClientIPAddr = req.ClientIPAddr
	}
	resp.YourIPAddr = machine.IP.AsSlice()
	resp.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(server.Bits(), 32)))
	resp.UpdateOption(dhcpv4.OptRouter(us))
	resp.UpdateOption(dhcpv4.OptHostName(machine.Name))
	resp.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
	if machine.Boot != nil {
		addBootFile(resp, classify(req), server.Addr())
	}
	return resp, nil
}

// replyType follows RFC 2131 section 4.3.
func replyType(req *dhcpv4.DHCPv4, machine Machine, server netip.Prefix) dhcpv4.MessageType {
	relay, chosen := addrOf(req.GatewayIPAddr), addrOf(req.ServerIdentifier())
	switch {
	case !server.Contains(machine.IP), relay.IsValid() && !server.Contains(relay):
		return dhcpv4.MessageTypeNone // its address would not work where it is
	case req.MessageType() == dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case req.MessageType() != dhcpv4.MessageTypeRequest:
		return dhcpv4.MessageTypeNone
	case chosen.IsValid() && chosen != server.Addr():
		return dhcpv4.MessageTypeNone // it took another server's offer
	case requested(req) != machine.IP:
		return dhcpv4.MessageTypeNak
	}
	return dhcpv4.MessageTypeAck
}

// requested is the address that a client asks for, or asks to keep.
func requested(req *dhcpv4.DHCPv4) netip.Addr {
	if addr := addrOf(req.RequestedIPAddress()); addr.IsValid() {
		return addr
	}
	return addrOf(req.ClientIPAddr)
}

func addBootFile(resp *dhcpv4.DHCPv4, to client, server netip.Addr) {
	switch to {
	case bios:
		resp.BootFileName = biosLoader
	case uefi:
		resp.BootFileName = uefiLoader
	case ipxe:
		resp.BootFileName = bootURL(server, scriptName)
		// Without this, iPXE waits two seconds for a ProxyDHCP offer.
		resp.UpdateOption(dhcpv4.OptGeneric(optionIPXE, []byte{noProxyDHCP, 1, 1}))
	default:
		return
	}
	resp.ServerIPAddr = server.AsSlice()
	// Some ROMs read only the header's field. Others read only the option,
	// and run past its end unless they find a NUL.
	resp.UpdateOption(dhcpv4.OptBootFileName(resp.BootFileName + "\x00"))
}

// destination follows RFC 2131 section 4.1. A client without an address cannot
// answer ARP, so it gets the broadcast that the RFC allows in that case.
func destination(req, resp *dhcpv4.DHCPv4) netip.AddrPort {
	if relay := addrOf(req.GatewayIPAddr); relay.IsValid() {
		return netip.AddrPortFrom(relay, dhcpServerPort)
	}
	if own := addrOf(req.ClientIPAddr); own.IsValid() && own == addrOf(resp.YourIPAddr) {
		return netip.AddrPortFrom(own, dhcpClientPort)
	}
	return netip.AddrPortFrom(addrOf(net.IPv4bcast), dhcpClientPort)
}

// addrOf converts an address field, in which 0.0.0.0 means none.
func addrOf(ip net.IP) netip.Addr {
	if ip.IsUnspecified() {
		return netip.Addr{}
	}
	addr, _ := netip.AddrFromSlice(ip.To4())
	return addr
}
