package wire

import (
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/google/uuid"

	"bastionctl/internal/keys"
)

func key(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed))
}

// Disks hold command lines like this one, so every version must read it.
const stored = "BOOT_IMAGE=/linux/0a1b console=tty0 bastion.cluster=11111111-1111-4111-8111-111111111111 " +
	"bastion.node=22222222-2222-4222-8222-222222222222 bastion.mac=52:54:00:00:00:01 bastion.address=10.20.0.11/22 " +
	"bastion.server=10.20.0.1 bastion.pin=3b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29 " +
	"bastion.kernel=0123456789abcdef bastion.from=disk bastion.trial=0\n"

func TestAStoredCommandLineKeepsItsMeaning(t *testing.T) {
	want := Params{
		Cluster: uuid.MustParse("11111111-1111-4111-8111-111111111111"), Node: uuid.MustParse("22222222-2222-4222-8222-222222222222"),
		MAC: "52:54:00:00:00:01", Address: netip.MustParsePrefix("10.20.0.11/22"), Bastion: netip.MustParseAddr("10.20.0.1"),
		BastionKey: keys.Public(key(0)), Kernel: "0123456789abcdef", From: FromDisk,
	}
	got, err := ParseParams(stored)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if mark := got.DiskMark().String(); mark != "6b630b36-b812-534d-bba7-71c9b0fdf815" {
		t.Errorf("the disk's mark is now %s", mark)
	}
}

func FuzzParams(f *testing.F) {
	f.Add(stored)
	f.Add("bastion.pin=00 bastion.trial")
	f.Fuzz(func(t *testing.T, cmdline string) {
		if p, err := ParseParams(cmdline); err == nil {
			if again, err := ParseParams(strings.Join(p.Args(""), " ")); err != nil || !reflect.DeepEqual(again, p) {
				t.Errorf("%+v became %+v, %v", p, again, err)
			}
		}
	})
}

func handshake(t *testing.T, server ed25519.PrivateKey, pin ed25519.PublicKey, node ed25519.PrivateKey) (ed25519.PublicKey, error) {
	serverConfig, serverErr := ServerTLS(server)
	clientConfig, clientErr := ClientTLS(pin, node)
	l, err := net.Listen("unix", t.TempDir()+"/socket")
	if serverErr != nil || clientErr != nil || err != nil {
		t.Fatal(serverErr, clientErr, err)
	}
	defer l.Close()
	seen := make(chan ed25519.PublicKey, 1)
	go func() {
		raw, _ := l.Accept()
		conn := tls.Server(raw, serverConfig)
		defer conn.Close()
		_ = conn.Handshake()
		state := conn.ConnectionState()
		seen <- PeerKey(&state)
	}()
	conn, err := tls.Dial("unix", l.Addr().String(), clientConfig)
	if err == nil {
		defer conn.Close()
	}
	return <-seen, err
}

func TestOnlyThePinnedKeyIsTheBastion(t *testing.T) {
	bastion, node := key(1), key(2)
	if seen, err := handshake(t, bastion, keys.Public(bastion), node); err != nil || !seen.Equal(node.Public()) {
		t.Errorf("the bastion saw %x, %v", seen, err)
	}
	if seen, err := handshake(t, bastion, keys.Public(bastion), nil); err != nil || seen != nil {
		t.Errorf("of a node with no key the bastion saw %x, %v", seen, err)
	}
	if _, err := handshake(t, key(3), keys.Public(bastion), node); err == nil {
		t.Error("the node accepted another server")
	}
}

func TestABackgroundFetchTakesHalfTheSlowerLink(t *testing.T) {
	for _, c := range []struct {
		pace       Pace
		link, want int
	}{{Pace{}, 0, 500}, {Pace{Bastion: 25000}, 1000, 500}, {Pace{Bastion: 100}, 1000, 50}, {Pace{Bastion: 10000}, 0, 5000}, {Pace{Fixed: 900, Bastion: 100}, 100, 900}} {
		if got := c.pace.Rate(c.link) * 8 / 1e6; got != int64(c.want) {
			t.Errorf("%+v: got %d Mbit/s", c, got)
		}
	}
}
