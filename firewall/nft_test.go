package firewall

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func policy(wan string) Policy {
	return Policy{LAN: "lan", WAN: wan, Cluster: netip.MustParsePrefix("10.20.0.1/24"), TCP: []uint16{22, 2222}, UDP: []uint16{51820}}
}

func withAndWithoutWAN(t *testing.T, test func(*testing.T, Policy)) {
	for _, wan := range []string{"wan", ""} {
		t.Run("WAN="+wan, func(t *testing.T) {
			wire(t)
			test(t, policy(wan))
		})
	}
}

func TestWantedTrafficPasses(t *testing.T) {
	withAndWithoutWAN(t, func(t *testing.T, p Policy) {
		must(t, Apply(t.Context(), p))
		wantPass(t, tcp("node", "outside", "192.0.2.2:80"), "192.0.2.1")
		wantPass(t, tcp("node", bastion, "10.20.0.1:2049"), "10.20.0.2")
		wantPass(t, tcp(bastion, "node", "10.20.0.2:22"), "10.20.0.1")
		wantPass(t, tcp(bastion, bastion, "10.20.0.1:2049"), "10.20.0.1")
		wantPass(t, tcp(bastion, "outside", "[2001:db8::2]:80"), "2001:db8::1")
		wantPass(t, tcp("outside", bastion, "192.0.2.1:22"), "192.0.2.2")
		wantPass(t, tcp("outside", bastion, "[2001:db8::1]:2222"), "2001:db8::2")
		wantPass(t, udp("outside", ":0", bastion, "192.0.2.1:51820"), "192.0.2.2")
		wantPass(t, udp("outside", ":67", bastion, "192.0.2.1:68"), "192.0.2.2")
	})
}

func TestOutsideCanPing(t *testing.T) {
	wire(t)
	must(t, Apply(t.Context(), policy("wan")))
	var conn net.Conn
	var err error
	on(t, "outside", func() { conn, err = net.Dial("ip4:1", "192.0.2.1") })
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = conn.Write([]byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0})
	must(t, err)
	reply := make([]byte, 64)
	if _, _, err := conn.(*net.IPConn).ReadFrom(reply); err != nil || reply[0] != 0 {
		t.Errorf("got ICMP type %d, %v; want an echo reply", reply[0], err)
	}
}

func TestUnwantedTrafficIsDropped(t *testing.T) {
	withAndWithoutWAN(t, func(t *testing.T, p Policy) {
		flows := []flow{
			tcp("outside", bastion, "192.0.2.1:2049"),
			tcp("outside", bastion, "[2001:db8::1]:2049"),
			tcp("outside", bastion, "10.20.0.1:22"),
			tcp("outside", "node", "10.20.0.2:22"),
			tcp("outside", "node", "[fd20::2]:22"),
			tcp("container", "node", "10.20.0.2:22"),
			udp("outside", ":68", bastion, "192.0.2.1:67"),
			udp("outside", ":67", bastion, "192.0.2.1:69"),
			udp("outside", "10.20.0.99:0", bastion, "192.0.2.1:51820"),
			udp("node", "10.99.0.2:0", "outside", "192.0.2.2:53"),
		}
		if p.WAN != "" {
			flows = append(flows, tcp("outside", "container", "172.17.0.2:80"))
		}
		must(t, Apply(t.Context(), p))
		for _, f := range flows {
			wantDrop(t, f)
		}
		must(t, Remove(t.Context()))
		for _, f := range flows {
			if f.try(t, 10*time.Second) == "" {
				t.Errorf("%+v fails without the firewall too, so it proves nothing", f)
			}
		}
	})
}

func TestOtherTablesKeepWorking(t *testing.T) {
	withAndWithoutWAN(t, func(t *testing.T, p Policy) {
		sh(t, `nft 'table ip docker {
			chain out { type nat hook postrouting priority srcnat; ip saddr 172.17.0.0/24 masquerade; }
			chain in { type nat hook prerouting priority dstnat; tcp dport 8080 dnat to 172.17.0.2:80; }
		}'`)
		before := sh(t, "nft list ruleset")
		must(t, Apply(t.Context(), p))
		wantPass(t, tcp("container", "outside", "192.0.2.2:80"), "192.0.2.1")
		wantPass(t, flow{network: "tcp", from: "outside", target: "192.0.2.1:8080", to: "container", listen: ":80"}, "192.0.2.2")
		must(t, Remove(t.Context()))
		must(t, Remove(t.Context()))
		if after := sh(t, "nft list ruleset"); after != before {
			t.Errorf("the ruleset was\n%sand is now\n%s", before, after)
		}
	})
}

func TestApplyReplacesTheTable(t *testing.T) {
	wire(t)
	if table, err := Show(t.Context()); err == nil {
		t.Errorf("Show found %q before Apply", table)
	}
	p := policy("wan")
	must(t, Apply(t.Context(), p))
	p.TCP, p.UDP = []uint16{443}, nil
	must(t, Apply(t.Context(), p))
	table, err := Show(t.Context())
	must(t, err)
	if !strings.Contains(table, "tcp dport 443 accept") || strings.Contains(table, "2222") {
		t.Errorf("want port 443 in place of 2222, got\n%s", table)
	}
}

func TestNoForwardingWithoutTheTable(t *testing.T) {
	wire(t)
	t.Run("nft is missing", func(t *testing.T) {
		t.Setenv("PATH", "")
		if err := Apply(t.Context(), policy("wan")); err == nil || !strings.Contains(err.Error(), "apt install nftables") {
			t.Errorf("got %v, want the package to install", err)
		}
	})
	if got := sh(t, "cat "+forwardingSwitch); got != "0\n" {
		t.Errorf("ip_forward is %q", got)
	}
}
