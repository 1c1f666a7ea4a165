package firewall

import (
	"net/netip"
	"testing"
)

func TestRenderRefusesBadPolicies(t *testing.T) {
	for name, spoil := range map[string]func(*Policy){
		"no LAN":          func(p *Policy) { p.LAN = "" },
		"quote":           func(p *Policy) { p.LAN = `a" accept` },
		"newline":         func(p *Policy) { p.WAN = "wan\n" },
		"wildcard":        func(p *Policy) { p.LAN = "eth*" },
		"long name":       func(p *Policy) { p.WAN = "sixteen-letters-" },
		"LAN is WAN":      func(p *Policy) { p.LAN = p.WAN },
		"LAN is loopback": func(p *Policy) { p.LAN = "lo" },
		"no network":      func(p *Policy) { p.Cluster = netip.Prefix{} },
		"every address":   func(p *Policy) { p.Cluster = netip.MustParsePrefix("10.20.0.1/0") },
		"IPv6":            func(p *Policy) { p.Cluster = netip.MustParsePrefix("fd20::1/64") },
		"port 0":          func(p *Policy) { p.UDP = []uint16{0} },
	} {
		p := policy("wan")
		spoil(&p)
		if script, err := p.Render(); err == nil {
			t.Errorf("%s: rendered\n%s", name, script)
		}
	}
}
