package dns

import (
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

var (
	nodeIP = netip.MustParseAddr("127.20.0.11")
	zone   = Zone{
		Domain: "cluster.internal", Address: netip.MustParsePrefix("127.20.0.1/22"),
		Lookup: func(name string) (netip.Addr, bool) { return nodeIP, name == "gpu01" },
		Name:   func(ip netip.Addr) (string, bool) { return "gpu01", ip == nodeIP },
	}
)

// The first server upstream is silent, the second is not there, and the third is dnsmasq.
func serve(t *testing.T) {
	silent, err := net.ListenPacket("udp", "127.0.0.52:53")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { silent.Close() })
	long := strings.Repeat(","+strings.Repeat("x", 250), 3)
	if out, err := exec.Command("dnsmasq", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--pid-file=", "--bind-interfaces", "--listen-address=127.0.0.53",
		"--local=/example/", "--host-record=www.example,192.0.2.80", "--txt-record=long.example"+long).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s := &Server{Zone: zone, Upstream: func() (servers []netip.AddrPort) {
		for _, server := range []string{"127.0.0.52:53", "127.0.0.54:53", "127.0.0.53:53"} {
			servers = append(servers, netip.MustParseAddrPort(server))
		}
		return servers
	}}
	if err := s.Listen("lo"); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- s.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestDig(t *testing.T) {
	serve(t)
	for args, want := range map[string][]string{
		"gpu01":                         {"NOERROR", " aa ", "IN A 127.20.0.11", "EDNS: version: 0"},
		"GPU01.Cluster.Internal +tcp":   {"GPU01.Cluster.Internal. 60 IN A 127.20.0.11"},
		"gpu01.cluster.internal AAAA":   {"NOERROR", "ANSWER: 0", "cluster.internal. 60 IN SOA"},
		"gpu02.cluster.internal":        {"NXDOMAIN", "IN SOA"},
		"cluster.internal SOA":          {"ANSWER: 1"},
		"-x 127.20.0.11":                {"IN PTR gpu01.cluster.internal."},
		"-x 127.20.3.9":                 {"NXDOMAIN", " aa ", "3.20.127.in-addr.arpa. 60 IN SOA"},
		"www.example":                   {"IN A 192.0.2.80"},
		"-x 192.0.2.80":                 {"IN PTR www.example."},
		"none.example":                  {"NXDOMAIN"},
		"long.example TXT +noedns":      {"Truncated, retrying in TCP mode", "ANSWER: 1"},
		"elsewhere.test +tcp":           {"SERVFAIL"},
		"version.bind CH TXT":           {"REFUSED"},
		"gpu01 +opcode=update":          {"NOTIMP"},
		"gpu01 -b 127.9.0.1 +timeout=1": {"timed out"},
	} {
		out, _ := exec.Command("dig", strings.Fields("@127.20.0.1 -b 127.20.0.11 +tries=1 "+args)...).CombinedOutput()
		for _, text := range want {
			if !strings.Contains(strings.Join(strings.Fields(string(out)), " "), text) {
				t.Errorf("dig %s: no %q in\n%s", args, text, out)
			}
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"gpu01.cluster.internal.", "11.0.20.127.in-addr.arpa.", "example."} {
		query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeALL, Class: dnsmessage.ClassINET}}}).Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		reply, _ := zone.answer(query, nodeIP)
		if reply == nil {
			return
		}
		if again, _ := zone.answer(reply, nodeIP); again != nil || len(reply) > 512 || new(dnsmessage.Message).Unpack(reply) != nil {
			t.Errorf("answered %q", reply)
		}
	})
}
