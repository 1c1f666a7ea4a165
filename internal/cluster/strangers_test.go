package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bastionctl/pxe"
)

func at(last int) netip.Addr { return netip.AddrFrom4([4]byte{10, 20, 0, byte(last)}) }

func (f *fixture) borrow(mac string) netip.Addr {
	ip, _ := f.Meet(pxe.Visitor{MAC: mac}, netip.Addr{})
	if ip.IsValid() {
		f.must(f.Lease(mac, ip, time.Hour))
	}
	return ip
}

// crash loses all that has not been written.
func (f *fixture) crash() {
	f.must(f.store.db.Close())
	f.open(f.Options)
}

func TestALeaseOutlastsACrashAndKeepsANodeOffItsAddress(t *testing.T) {
	f := newFixture(t)
	f.Pool = pxe.Range{First: at(11), Last: at(14)}
	first := f.borrow("a")
	f.crash()
	if second, third := f.borrow("b"), f.borrow("c"); first != at(14) || second != at(13) || third.IsValid() || f.borrow("a") != first {
		t.Errorf("lent %v, %v and %v", first, second, third)
	}
	_, err := f.add("gpu03", "52:54:00:00:00:03", "10.20.0.14")
	f.refused(err, "is lent to a")
	if n, err := f.add("gpu03", "52:54:00:00:00:03", ""); n.IP != at(15) {
		t.Errorf("a new node got %v, %v", n.IP, err)
	}
	for ip, want := range map[netip.Addr]error{at(14): pxe.ErrNotYours, at(11): pxe.ErrNotYours, netip.MustParseAddr("192.0.2.1"): pxe.ErrNotYours, at(99): pxe.ErrNoRecord} {
		if err := f.Lease("c", ip, time.Hour); !errors.Is(err, want) {
			t.Errorf("asking for %v: %v", ip, err)
		}
	}
	f.Release("c", first)
	f.Avoid("b", at(13))
	if f.borrow("c").IsValid() {
		t.Error("an address that is in use was lent")
	}
	if f.Release("a", first); f.borrow("c") != first {
		t.Error("a released address was not lent")
	}
}

func TestNoAddressIsLentTwice(t *testing.T) {
	f := newFixture(t)
	f.Pool = pxe.Range{First: at(10), Last: at(15)}
	held := map[netip.Addr]string{}
	until := map[netip.Addr]time.Time{}
	rapid.Check(t, func(t *rapid.T) {
		mac := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "mac")
		ip := at(rapid.IntRange(9, 16).Draw(t, "ip"))
		switch f.now = f.now.Add(rapid.SampledFrom([]time.Duration{0, 0, time.Second, 25 * time.Minute}).Draw(t, "wait")); rapid.IntRange(0, 5).Draw(t, "step") {
		case 0:
			f.crash()
		case 1:
			if f.Release(mac, ip); held[ip] == mac {
				delete(until, ip)
			}
		default:
			ip, _ = f.Meet(pxe.Visitor{MAC: mac}, ip)
			if f.Lease(mac, ip, time.Hour) != nil {
				return
			}
			if _, isNode := f.ByIP(ip); isNode || held[ip] != mac && f.now.Before(until[ip]) {
				t.Fatalf("%v went to %s while it was %s's", ip, mac, held[ip])
			}
			held[ip], until[ip] = mac, f.now.Add(time.Hour)
		}
	})
}

func TestAFloodOfStrangersIsBoundedAndTakesNoLease(t *testing.T) {
	f := newFixture(t)
	f.Pool = pxe.Range{First: at(200), Last: at(200)}
	f.borrow("bmc")
	for i := range maxStrangers + 10 {
		f.Meet(pxe.Visitor{MAC: fmt.Sprint(i), HostName: "\x1b[2J"}, netip.Addr{})
	}
	events, err := f.Events("", 10_000)
	if all := f.Strangers(); err != nil || len(all) != maxStrangers || len(events) > 2*toldStrangers || all[0].HostName != " [2J" || f.borrower(at(200)).MAC != "bmc" {
		t.Errorf("%d strangers, %d events, %v", len(all), len(events), err)
	}
}
