package pxe

import (
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

// Ports of DHCP.
const (
	DHCPPort       = 67
	dhcpClientPort = 68
)

// Nodes' addresses are fixed, so no lease is recorded and its length matters little.
const fixedLease = 24 * time.Hour

// grant is what a client is to be told. The zero value is silence.
type grant struct {
	kind  dhcpv4.MessageType
	ip    netip.Addr
	lease time.Duration
	name  string
	boot  *Boot
}

// concernsUs reports whether a request comes from our network, and not in answer to another server.
func (c Config) concernsUs(req *dhcpv4.DHCPv4) bool {
	link := addrOf(req.GatewayIPAddr)
	if relay := req.RelayAgentInfo(); relay != nil && link.IsValid() && relay.Has(dhcpv4.LinkSelectionSubOption) {
		link = addrOf(relay.Get(dhcpv4.LinkSelectionSubOption)) // RFC 3527: the relay's own address lies elsewhere
	}
	chosen := addrOf(req.ServerIdentifier())
	return (!link.IsValid() || c.Address.Contains(link)) &&
		(!chosen.IsValid() || chosen == c.Address.Addr() || req.MessageType() == dhcpv4.MessageTypeDiscover)
}

// assign returns what a known machine is to be told, following RFC 2131 section 4.3.
func (c Config) assign(req *dhcpv4.DHCPv4, machine Machine) grant {
	g := grant{ip: machine.IP, lease: fixedLease, name: machine.Name, boot: machine.Boot}
	switch kind := req.MessageType(); {
	case !c.Address.Contains(machine.IP):
	case kind == dhcpv4.MessageTypeDiscover:
		g.kind = dhcpv4.MessageTypeOffer
	case kind == dhcpv4.MessageTypeRequest && requested(req) == machine.IP:
		g.kind = dhcpv4.MessageTypeAck
	case kind == dhcpv4.MessageTypeRequest:
		return grant{kind: dhcpv4.MessageTypeNak}
	case kind == dhcpv4.MessageTypeInform:
		return c.inform(req)
	}
	return g
}

// inform is for a machine that has an address of its own, and wants the other settings.
func (c Config) inform(req *dhcpv4.DHCPv4) (g grant) {
	if c.Address.Contains(addrOf(req.ClientIPAddr)) {
		g.kind = dhcpv4.MessageTypeAck
	}
	return g
}

func (c Config) reply(req *dhcpv4.DHCPv4, g grant) *dhcpv4.DHCPv4 {
	us := net.IP(c.Address.Addr().AsSlice())
	resp := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: req.HWType, TransactionID: req.TransactionID, Flags: req.Flags,
		ClientHWAddr: req.ClientHWAddr, GatewayIPAddr: req.GatewayIPAddr, Options: make(dhcpv4.Options, 16),
	}
	resp.UpdateOption(dhcpv4.OptMessageType(g.kind))
	resp.UpdateOption(dhcpv4.OptServerIdentifier(us))
	// RFC 3046, 6842 and 4578 each want theirs back.
	for _, code := range []dhcpv4.OptionCode{dhcpv4.OptionRelayAgentInformation, dhcpv4.OptionClientIdentifier, dhcpv4.OptionClientMachineIdentifier} {
		dhcpv4.WithOptionCopied(req, code)(resp)
	}
	if g.kind == dhcpv4.MessageTypeNak {
		resp.SetBroadcast() // tells a relay that the client's address is no good
		return resp
	}
	if g.kind == dhcpv4.MessageTypeAck {
		resp.ClientIPAddr = req.ClientIPAddr
	}
	resp.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(c.Address.Bits(), 32)))
	for _, code := range []dhcpv4.OptionCode{dhcpv4.OptionRouter, dhcpv4.OptionDomainNameServer, dhcpv4.OptionNTPServers} {
		resp.Options[code.Code()] = us
	}
	if c.Domain != "" {
		resp.UpdateOption(dhcpv4.OptDomainName(c.Domain))
	}
	if g.ip.IsValid() {
		resp.YourIPAddr = g.ip.AsSlice()
		resp.UpdateOption(dhcpv4.OptIPAddressLeaseTime(g.lease))
	}
	if g.name != "" {
		resp.UpdateOption(dhcpv4.OptHostName(g.name))
	}
	if g.boot != nil {
		addBootFile(resp, g.boot, classify(req), c.Address.Addr())
	}
	return resp
}

// requested is the address that a client asks for, or asks to keep.
func requested(req *dhcpv4.DHCPv4) netip.Addr {
	if addr := addrOf(req.RequestedIPAddress()); addr.IsValid() {
		return addr
	}
	return addrOf(req.ClientIPAddr)
}

func addBootFile(resp *dhcpv4.DHCPv4, boot *Boot, to client, server netip.Addr) {
	switch to {
	case bios:
		resp.BootFileName = biosLoader
	case uefi:
		if resp.BootFileName = uefiLoader; boot.signed() {
			resp.BootFileName = ShimLoader
		}
	case uefiHTTP:
		resp.BootFileName = bootURL(server, uefiLoader)
		resp.UpdateOption(dhcpv4.OptClassIdentifier(httpClient)) // without it, the offer is ignored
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
func destination(resp *dhcpv4.DHCPv4) netip.AddrPort {
	if relay := addrOf(resp.GatewayIPAddr); relay.IsValid() {
		return netip.AddrPortFrom(relay, DHCPPort)
	}
	if own := addrOf(resp.ClientIPAddr); own.IsValid() && (resp.YourIPAddr == nil || own == addrOf(resp.YourIPAddr)) {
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
