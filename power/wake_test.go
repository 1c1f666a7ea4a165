package power

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

var (
	cluster = netip.MustParsePrefix("10.20.0.1/22")
	sleeper = net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}
	marker  = net.HardwareAddr{0x52, 0x54, 0, 0, 0, 2}
)

func ip(t *testing.T, args string) {
	t.Helper()
	if out, err := exec.Command("ip", strings.Fields(args)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v: %s", args, err, out)
	}
}

// link makes an interface and returns a tap on the far end of its cable.
func link(t *testing.T, name, address string) net.PacketConn {
	t.Helper()
	ip(t, "link add "+name+" type veth peer name far-"+name)
	t.Cleanup(func() { ip(t, "link delete "+name) })
	ip(t, "address add "+address+" dev "+name)
	ip(t, "link set far-"+name+" up")
	ip(t, "link set "+name+" up")
	far, err := net.InterfaceByName("far-" + name)
	if err != nil {
		t.Fatal(err)
	}
	tap, err := packet.Listen(far, packet.Raw, unix.ETH_P_ALL, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tap.Close() })
	return tap
}

func wakes(frame []byte, mac net.HardwareAddr) bool {
	return bytes.HasSuffix(frame, append(bytes.Repeat([]byte{0xff}, 6), bytes.Repeat(mac, 16)...))
}

// heard describes the sleeper's magic packets on iface so far. It knows that
// it has them all when one for another machine has followed them down the cable.
func heard(t *testing.T, iface string, tap net.PacketConn) (packets []string) {
	t.Helper()
	if err := Wake(iface, netip.Prefix{}, marker); err != nil {
		t.Fatalf("Wake with only the raw frame possible: %v", err)
	}
	if err := tap.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
		t.Fatal(err)
	}
	for buf := make([]byte, 1514); ; {
		n, _, err := tap.ReadFrom(buf)
		switch frame := buf[:n]; {
		case err != nil:
			t.Fatal(err)
		case wakes(frame, marker):
			slices.Sort(packets)
			return packets
		case !wakes(frame, sleeper):
		case binary.BigEndian.Uint16(frame[12:]) == unix.ETH_P_IP:
			packets = append(packets, fmt.Sprintf("udp %s %s:%d",
				net.HardwareAddr(frame[:6]), net.IP(frame[30:34]), binary.BigEndian.Uint16(frame[36:])))
		default:
			packets = append(packets, fmt.Sprintf("%x %s", frame[12:14], net.HardwareAddr(frame[:6])))
		}
	}
}

func TestWakeLeavesByTheClusterInterfaceOnly(t *testing.T) {
	lan, wan := link(t, "lan", cluster.String()), link(t, "wan", "192.0.2.2/24")
	ip(t, "route add default via 192.0.2.1")
	if err := Wake("lan", cluster, sleeper); err != nil {
		t.Fatal(err)
	}
	want := []string{"0842 52:54:00:00:00:01", "udp ff:ff:ff:ff:ff:ff 10.20.3.255:9"}
	if got := heard(t, "lan", lan); !slices.Equal(got, want) {
		t.Errorf("the cluster heard %q, want %q", got, want)
	}
	if got := heard(t, "wan", wan); len(got) > 0 {
		t.Errorf("the uplink heard %q", got)
	}
}

func TestWakeFailsWhenNothingIsSent(t *testing.T) {
	link(t, "lan", cluster.String())
	if Wake("absent", cluster, sleeper) == nil {
		t.Error("no error for a missing interface")
	}
	if Wake("lan", cluster, sleeper[:3]) == nil {
		t.Error("no error for a short MAC")
	}
	ip(t, "link set lan down")
	if Wake("lan", cluster, sleeper) == nil {
		t.Error("no error for an interface that is down")
	}
}

func TestBackoff(t *testing.T) {
	for attempt, seconds := range map[int]time.Duration{0: 5, 1: 5, 2: 10, 4: 40, 5: 60, math.MaxInt: 60} {
		if got, want := Backoff(attempt), seconds*time.Second; got != want {
			t.Errorf("Backoff(%d) = %v, want %v", attempt, got, want)
		}
	}
}
