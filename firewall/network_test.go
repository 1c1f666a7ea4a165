package firewall

import (
	"net"
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

// The test's own namespace is the bastion.
const bastion = ""

// Everyone routes through the bastion, so only the firewall keeps them apart.
const wiring = `
attach() { # host, the bastion's interface, IPv4 network, IPv6 network
	ip netns add $1
	ip link add $2 type veth peer name eth0 netns $1
	ip address add $3.1/24 dev $2
	ip address add $4::1/64 dev $2 nodad
	ip link set $2 up
	ip -n $1 address add $3.2/24 dev eth0
	ip -n $1 address add $4::2/64 dev eth0 nodad
	ip -n $1 link set eth0 up
	ip -n $1 route add default via $3.1
	ip -n $1 route add default via $4::1
}
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
echo 0 >/proc/sys/net/ipv4/conf/default/rp_filter
echo 0 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
attach node lan 10.20.0 fd20
attach outside wan 192.0.2 2001:db8
attach container docker 172.17.0 fd17
ip -n outside address add 10.20.0.99/32 dev eth0
ip -n node address add 10.99.0.2/32 dev eth0
`

func wire(t *testing.T) {
	t.Helper()
	sh(t, wiring)
	t.Cleanup(func() {
		sh(t, "for link in lan wan docker; do ip link delete $link; done; ip -all netns delete; nft flush ruleset")
	})
}

func sh(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// on runs f in a host's namespace. Sockets that f opens stay there.
func on(t *testing.T, host string, f func()) {
	t.Helper()
	if host == bastion {
		f()
		return
	}
	must(t, netns.Do("/run/netns/"+host, f))
}

// A flow is a TCP connection or one UDP datagram.
type flow struct {
	network      string
	from, source string // the host, and its address and port if they matter
	to, target   string
	listen       string // if the target is translated
}

// try returns the address that the receiver saw, or "" if nothing got through.
func (f flow) try(t *testing.T, patience time.Duration) string {
	t.Helper()
	if f.listen == "" {
		f.listen = f.target
	}
	if f.network == "tcp" {
		return f.connect(t, patience)
	}
	return f.send(t, patience)
}

func (f flow) connect(t *testing.T, patience time.Duration) string {
	var listener net.Listener
	var conn net.Conn
	var err error
	on(t, f.to, func() { listener, err = net.Listen("tcp", f.listen) })
	must(t, err)
	defer listener.Close()
	on(t, f.from, func() { conn, err = net.DialTimeout("tcp", f.target, patience) })
	if err != nil {
		return ""
	}
	defer conn.Close()
	accepted, err := listener.Accept()
	must(t, err)
	defer accepted.Close()
	return accepted.RemoteAddr().(*net.TCPAddr).IP.String()
}

func (f flow) send(t *testing.T, patience time.Duration) string {
	var sender, receiver net.PacketConn
	var err error
	on(t, f.to, func() { receiver, err = net.ListenPacket("udp", f.listen) })
	must(t, err)
	defer receiver.Close()
	on(t, f.from, func() { sender, err = net.ListenPacket("udp", f.source) })
	must(t, err)
	defer sender.Close()
	_, err = sender.WriteTo([]byte("hello"), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(f.target)))
	must(t, err)
	must(t, receiver.SetDeadline(time.Now().Add(patience)))
	_, from, err := receiver.ReadFrom(make([]byte, 16))
	if err != nil {
		return ""
	}
	return from.(*net.UDPAddr).IP.String()
}

func wantPass(t *testing.T, f flow, seenAs string) {
	t.Helper()
	if got := f.try(t, 10*time.Second); got != seenAs {
		t.Errorf("%+v arrived from %q, want %s", f, got, seenAs)
	}
}

func wantDrop(t *testing.T, f flow) {
	t.Helper()
	if got := f.try(t, 150*time.Millisecond); got != "" {
		t.Errorf("%+v arrived from %s", f, got)
	}
}

func tcp(from, to, target string) flow {
	return flow{network: "tcp", from: from, to: to, target: target}
}

func udp(from, source, to, target string) flow {
	return flow{network: "udp", from: from, source: source, to: to, target: target}
}
