package pxe

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
)

func request(t *testing.T, mac net.HardwareAddr, modifiers ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	t.Helper()
	req, err := dhcpv4.NewDiscovery(mac, modifiers...)
	must(t, err)
	return req
}

// firmware makes a request look like a PXE ROM's, or with features like iPXE's.
func firmware(features string, archs ...iana.Arch) dhcpv4.Modifier {
	return func(req *dhcpv4.DHCPv4) {
		req.UpdateOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00000:UNDI:002001"))
		if len(archs) > 0 {
			req.UpdateOption(dhcpv4.OptClientArch(archs...))
		}
		if features != "" {
			req.UpdateOption(dhcpv4.OptGeneric(optionIPXE, []byte(features)))
		}
	}
}

// reply is the server's to a known machine, or nil for silence.
func reply(req *dhcpv4.DHCPv4, machine Machine) *dhcpv4.DHCPv4 {
	cfg := Config{Address: address}
	if g := cfg.assign(req, machine); cfg.concernsUs(req) && g.kind != dhcpv4.MessageTypeNone {
		return cfg.reply(req, g)
	}
	return nil
}

func httpBoot(arch iana.Arch) dhcpv4.Modifier {
	return func(req *dhcpv4.DHCPv4) {
		req.UpdateOption(dhcpv4.OptClassIdentifier("HTTPClient:Arch:00016"))
		req.UpdateOption(dhcpv4.OptClientArch(arch))
	}
}

func TestBootFile(t *testing.T) {
	const (
		http, bzImage, efi = "\x13\x01\x01", "\x18\x01\x01", "\x24\x01\x01"
		busID              = "\xb1\x05\x01\x1a\xf4\x10\x00"
		url                = "http://10.20.0.1:7080/boot.ipxe"
	)
	for name, tt := range map[string]struct {
		client dhcpv4.Modifier
		want   string
	}{
		"BIOS":              {firmware("", 0), biosLoader},
		"no architecture":   {firmware(""), biosLoader},
		"UEFI as 7":         {firmware("", 7), uefiLoader},
		"UEFI as 9":         {firmware("", 9), uefiLoader},
		"two architectures": {firmware("", 6, 7), uefiLoader},
		"iPXE on BIOS":      {firmware(busID+http+bzImage, 0), url},
		"iPXE on UEFI":      {firmware(busID+efi+http, 7), url},
		"iPXE, no HTTP":     {firmware(busID+bzImage, 0), biosLoader},
		"iPXE, no bzImage":  {firmware(busID+http, 0), biosLoader},
		"garbled features":  {firmware("\x13\x09", 0), biosLoader},
		"ARM":               {firmware("", 11), ""},
		"iPXE on ARM":       {firmware(efi+http, 11), ""},
		"HTTP boot":         {httpBoot(16), "http://10.20.0.1:7080/snponly.efi"},
		"HTTP boot on ARM":  {httpBoot(19), ""},
		"operating system":  {dhcpv4.WithBroadcast(false), ""},
	} {
		t.Run(name, func(t *testing.T) {
			req := request(t, nodeMAC, tt.client)
			resp := reply(req, Machine{Name: "gpu01", IP: nodeIP, Boot: &Boot{}})
			option, terminated := strings.CutSuffix(string(resp.Options.Get(dhcpv4.OptionBootfileName)), "\x00")
			if resp.BootFileName != tt.want || option != tt.want || terminated != (tt.want != "") {
				t.Errorf("got file %q and option %q (NUL: %v), want %q", resp.BootFileName, option, terminated, tt.want)
			}
			if tt.want != "" && addrOf(resp.ServerIPAddr) != address.Addr() {
				t.Errorf("the next server is %v", resp.ServerIPAddr)
			}
			resp = reply(req, Machine{Name: "gpu01", IP: nodeIP})
			if resp.BootFileName != "" || addrOf(resp.YourIPAddr) != nodeIP {
				t.Errorf("with nothing to boot, got file %q and address %v", resp.BootFileName, resp.YourIPAddr)
			}
		})
	}
}

func TestReplyAndRoute(t *testing.T) {
	type modifiers = []dhcpv4.Modifier
	var (
		own, other = net.IP(nodeIP.AsSlice()), net.IP{10, 20, 0, 77}
		asks       = dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest)
		wants      = func(ip net.IP) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(ip)) }
		chose      = func(ip net.IP) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptServerIdentifier(ip)) }
		forLink    = func(ip net.IP) dhcpv4.Modifier {
			return dhcpv4.WithOption(dhcpv4.OptRelayAgentInfo(dhcpv4.OptGeneric(dhcpv4.LinkSelectionSubOption, ip)))
		}
	)
	for name, tt := range map[string]struct {
		req  modifiers
		want string
	}{
		"discover":             {modifiers{wants(other)}, "OFFER 255.255.255.255:68"},
		"selecting":            {modifiers{asks, wants(own), chose(address.Addr().AsSlice())}, "ACK 255.255.255.255:68"},
		"selecting another":    {modifiers{asks, wants(other), chose(net.IP{10, 20, 0, 2})}, ""},
		"rebooting":            {modifiers{asks, wants(own)}, "ACK 255.255.255.255:68"},
		"rebooting, moved":     {modifiers{asks, wants(other)}, "NAK 255.255.255.255:68"},
		"renewing":             {modifiers{asks, dhcpv4.WithClientIP(own)}, "ACK 10.20.0.11:68"},
		"renewing, moved":      {modifiers{asks, dhcpv4.WithClientIP(other)}, "NAK 255.255.255.255:68"},
		"relayed":              {modifiers{dhcpv4.WithGatewayIP(other)}, "OFFER 10.20.0.77:67"},
		"relayed, moved":       {modifiers{asks, wants(other), dhcpv4.WithGatewayIP(other)}, "NAK 10.20.0.77:67"},
		"relayed from afar":    {modifiers{dhcpv4.WithGatewayIP(net.IP{192, 0, 2, 1})}, ""},
		"relayed for our link": {modifiers{dhcpv4.WithGatewayIP(net.IP{192, 0, 2, 1}), forLink(net.IP{10, 20, 0, 0})}, "OFFER 192.0.2.1:67"},
		"relayed for another":  {modifiers{dhcpv4.WithGatewayIP(other), forLink(net.IP{192, 0, 2, 0})}, ""},
		"informing":            {modifiers{dhcpv4.WithMessageType(dhcpv4.MessageTypeInform), dhcpv4.WithClientIP(other)}, "ACK 10.20.0.77:68"},
		"declining":            {modifiers{dhcpv4.WithMessageType(dhcpv4.MessageTypeDecline), wants(own)}, ""},
		"releasing":            {modifiers{dhcpv4.WithMessageType(dhcpv4.MessageTypeRelease)}, ""},
		"BOOTP, not of DHCP":   {modifiers{dhcpv4.WithoutOption(dhcpv4.OptionDHCPMessageType)}, ""},
	} {
		req := request(t, nodeMAC, tt.req...)
		resp := reply(req, Machine{Name: "gpu01", IP: nodeIP})
		got := ""
		if resp != nil {
			got = resp.MessageType().String() + " " + destination(resp).String()
		}
		if got != tt.want {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
	}
}

func TestNoOfferOutsideTheNetwork(t *testing.T) {
	for _, ip := range []netip.Addr{{}, netip.MustParseAddr("fd20::2"), netip.MustParseAddr("192.0.2.9")} {
		if resp := reply(request(t, nodeMAC), Machine{IP: ip}); resp != nil {
			t.Errorf("for a machine at %v, got %v", ip, resp)
		}
	}
}

func FuzzReply(f *testing.F) {
	seed, err := dhcpv4.NewDiscovery(nodeMAC, firmware("\x13\x01\x01\x24\x01\x01", 7))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed.ToBytes())
	f.Fuzz(func(t *testing.T, packet []byte) {
		req, err := dhcpv4.FromBytes(packet)
		if err != nil {
			return
		}
		resp := reply(req, Machine{Name: "gpu01", IP: nodeIP, Boot: &Boot{}})
		if resp == nil {
			return
		}
		sent, err := dhcpv4.FromBytes(resp.ToBytes())
		must(t, err)
		if !slices.Contains([]netip.Addr{{}, nodeIP}, addrOf(sent.YourIPAddr)) {
			t.Errorf("gave out %v", sent.YourIPAddr)
		}
	})
}
