package pxe

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"bastionctl/internal/listen"
	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

const patience = 30 * time.Second

var (
	address     = netip.MustParsePrefix("10.20.0.1/22")
	nodeIP      = netip.MustParseAddr("10.20.0.11")
	nodeMAC     = net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}
	strangerMAC = net.HardwareAddr{0x52, 0x54, 0, 0, 0, 2}
)

// The host "node" is on the cluster's cable, where it also holds an unknown
// address. The host "outside" is on the uplink, and routes through us.
const wiring = `
ip netns add node
ip link add lan type veth peer name eth0 address 52:54:00:00:00:01 netns node
ip address add 172.16.0.1/24 dev lan
ip address add 10.20.0.1/22 dev lan
ip link set lan up
ip -n node address add 10.20.0.11/22 dev eth0
ip -n node address add 10.20.0.99/22 dev eth0
ip -n node link set eth0 up
ip netns add outside
ip link add wan type veth peer name eth0 netns outside
ip address add 192.0.2.1/24 dev wan
ip link set wan up
ip -n outside address add 192.0.2.2/24 dev eth0
ip -n outside link set eth0 up
ip -n outside route add default via 192.0.2.1
`

func wire(t *testing.T) {
	t.Helper()
	sh(t, wiring)
	t.Cleanup(func() { sh(t, "ip link delete lan; ip link delete wan; ip -all netns delete") })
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
	must(t, netns.Do("/run/netns/"+host, f))
}

// udpOn opens a socket on a host.
func udpOn(t *testing.T, host, addr string) (conn net.PacketConn) {
	t.Helper()
	var err error
	on(t, host, func() { conn, err = listen.Endpoint{Interface: "eth0", Addr: netip.MustParseAddrPort(addr)}.UDP() })
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func send(t *testing.T, conn net.PacketConn, to string, packet []byte) {
	t.Helper()
	_, err := conn.WriteTo(packet, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(to)))
	must(t, err)
}

func receive(t *testing.T, conn net.PacketConn) (packet []byte, from string) {
	t.Helper()
	packet = make([]byte, 2048)
	n, addr, err := conn.ReadFrom(packet)
	must(t, err)
	return packet[:n], addr.String()
}

// oneMachine is an inventory of gpu01, and a pool that moves on to the next address when told to.
type oneMachine struct {
	machine Machine
	steps   chan string

	mu   sync.Mutex // guards lent
	lent netip.Addr // to any stranger
}

func (o *oneMachine) ByMAC(mac net.HardwareAddr) (Machine, bool) {
	return o.machine, mac.String() == nodeMAC.String()
}

func (o *oneMachine) ByIP(ip netip.Addr) (Machine, bool) { return o.machine, ip == nodeIP }

func (o *oneMachine) Offered(name string, _ net.HardwareAddr, client string) {
	o.Observe(name, Offered, client)
}

func (o *oneMachine) Meet(v Visitor, _ netip.Addr) (netip.Addr, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.Observe("", "met", fmt.Sprint(v))
	return o.lent, false
}

func (o *oneMachine) Lease(_ string, ip netip.Addr, _ time.Duration) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if ip == nodeIP {
		return ErrNotYours
	} else if ip != o.lent {
		return ErrNoRecord
	}
	return nil
}

func (o *oneMachine) Release(_ string, ip netip.Addr) { o.Observe("", "released", ip.String()) }

func (o *oneMachine) Avoid(_ string, ip netip.Addr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lent = ip.Next()
	o.Observe("", "avoided", ip.String())
}

func (o *oneMachine) Observe(name string, step Step, detail string) {
	o.steps <- strings.TrimSpace(fmt.Sprintln(name, step, detail))
}

// wantSteps waits for steps, and checks that there have been no others.
func (o *oneMachine) wantSteps(t *testing.T, steps ...string) {
	t.Helper()
	for _, want := range steps {
		select {
		case got := <-o.steps:
			if !strings.HasPrefix(got, want) {
				t.Errorf("observed %q, want %q", got, want)
			}
		case <-time.After(patience):
			t.Fatalf("did not observe %q", want)
		}
	}
	if len(o.steps) > 0 {
		t.Errorf("also observed %q", <-o.steps)
	}
}

// serve runs a server for gpu01 until the test ends.
func serve(t *testing.T, boot *Boot) *oneMachine {
	t.Helper()
	wire(t)
	inventory := &oneMachine{machine: Machine{"gpu01", nodeIP, boot}, steps: make(chan string, 100), lent: netip.MustParseAddr("10.20.0.99")}
	server, err := Listen(Config{Interface: "lan", Address: address, Domain: "lab", Inventory: inventory, Pool: inventory, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must(t, err)
	done := make(chan error)
	go func() { done <- server.Serve(t.Context()) }()
	t.Cleanup(func() { must(t, <-done) })
	return inventory
}
