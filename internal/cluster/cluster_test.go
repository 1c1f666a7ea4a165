package cluster

import (
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

// fixture is a cluster of gpu01 and gpu02, with the images v1 and v2, and a clock of its own.
type fixture struct {
	*testing.T
	*Cluster
	now time.Time
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, now: time.Unix(1e9, 0)}
	f.open(Options{Path: t.TempDir() + "/db", Network: netip.MustParsePrefix("10.20.0.1/24"), Now: func() time.Time { return f.now }, Log: slog.New(slog.DiscardHandler),
		KernelArgs: func(_ string, tags []string) string { return strings.Join(tags, " ") },
	})
	t.Cleanup(func() { f.Close() })
	for i := byte(1); i <= 2; i++ {
		_, nodeErr := f.add(fmt.Sprintf("gpu%02d", i), fmt.Sprintf("52:54:00:00:00:%02x", i), "")
		_, imageErr := f.AddImage(Image{Name: fmt.Sprint("v", i), ID: images.Hash{i}}, func() error { return nil })
		f.must(nodeErr, imageErr)
	}
	return f
}

func (f *fixture) open(options Options) {
	var err error
	f.Cluster, err = Open(options)
	f.must(err)
	f.Share(wire.Settings{})
}

func (f *fixture) must(errs ...error) {
	f.Helper()
	for _, err := range errs {
		if err != nil {
			f.Fatal(err)
		}
	}
}

func (f *fixture) refused(err error, want string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		f.Errorf("got %v, want %q", err, want)
	}
}

func (f *fixture) node(name string) Status {
	all := f.Nodes()
	return all[slices.IndexFunc(all, func(s Status) bool { return s.Name == name })]
}

func (f *fixture) is(name string, want State) {
	f.Helper()
	if n := f.node(name); n.State != want {
		f.Errorf("%s is %s (%s), want %s", name, n.State, n.Detail, want)
	}
}

func (f *fixture) order(name, image string) wire.Order {
	ordered, err := f.Order(Reimage{Nodes: name, Image: image})
	f.must(err)
	return ordered[0].Order
}

func (f *fixture) from(name string, port uint16) Applicant {
	return Applicant{From: netip.AddrPortFrom(f.node(name).IP, port), Node: f.node(name).ID}
}

func keyOf(name string) ed25519.PublicKey { return fmt.Appendf(nil, "%32s", name) }

func healthy(order wire.Order) wire.Report {
	return wire.Report{Stage: wire.Running, Running: order, Proven: true, HostKey: keyOf("host")}
}

func (f *fixture) install(name string) (*Link, wire.Report) {
	report := healthy(f.order(name, "v1"))
	f.must(f.Enrol(f.from(name, 700), keyOf(name)))
	link, err := f.Connect(keyOf(name), report)
	f.must(err)
	f.report(link, report)
	return link, report
}

// report is from a node that has the latest settings.
func (f *fixture) report(link *Link, report wire.Report) {
	report.Revision = f.settings.revision
	f.must(link.Report(report))
}

func wanted(link *Link) wire.Wanted {
	w, _ := link.Wanted()
	return w
}

// woken lets time pass, and returns who was sent wake-up calls.
func (f *fixture) woken(d time.Duration) (names []string) {
	for end := f.now.Add(d); f.now.Before(end); f.now = f.now.Add(tick) {
		if n, due := f.step(); due {
			names = append(names, n.Name)
		}
	}
	return names
}

func TestBadNodesAreRefused(t *testing.T) {
	f := newFixture(t)
	const mac = "52:54:00:00:00:09"
	for _, c := range [][4]string{
		{"GPU 3", mac, "", "not a host name"},
		{"all", mac, "", "reserved"},
		{"gpu01", mac, "", "already"},
		{"gpu03", "52-54-00-00-00-01", "", "already"},
		{"gpu03", mac, "10.20.0.11", "already"},
		{"gpu03", "52:54:00", "", "not a MAC"},
		{"gpu03", "ff:ff:ff:ff:ff:ff", "", "typing error"},
		{"gpu03", mac, "10.20.0.1", "bastion's own"},
		{"gpu03", mac, "10.20.0.255", "broadcast"},
		{"gpu03", mac, "10.21.0.5", "outside"},
	} {
		_, err := f.add(c[0], c[1], c[2])
		f.refused(err, c[3])
	}
	_, err := f.add("gpu01", "5254.0000.0001", "")
	if f.must(err); len(f.Nodes()) != 2 {
		t.Errorf("nodes: %v", f.Nodes())
	}
}

func TestARemovedNodesAddressWaitsForIt(t *testing.T) {
	f := newFixture(t)
	old := f.node("gpu01")
	_, removeErr := f.RemoveNodes("gpu01")
	other, otherErr := f.add("gpu03", "52:54:00:00:00:03", "")
	renamed, renamedErr := f.add("a100", old.MACs[0], "")
	if f.must(removeErr, otherErr, renamedErr); other.IP == old.IP || renamed.IP != old.IP || renamed.ID != old.ID {
		t.Errorf("after %+v came %+v and %+v", old, other, renamed)
	}
}

func TestAnOrderIsForAllOrNone(t *testing.T) {
	f := newFixture(t)
	f.install("gpu01")
	for want, request := range map[string]Reimage{
		"choose one with --image": {Nodes: "all"},
		"no image is named":       {Nodes: "all", Image: "v3"},
		"gpu03":                   {Nodes: "gpu[01-03]", Image: "v1"},
		"give one node":           {Nodes: "all", Image: "v1", Disk: "A1"},
	} {
		_, err := f.Order(request)
		f.refused(err, want)
	}
	_, err := f.Order(Reimage{Nodes: "all", Image: "v2", DryRun: true})
	f.must(err)
	f.is("gpu01", Ready)
	f.is("gpu02", New)
}

func TestANameKeepsItsImage(t *testing.T) {
	f := newFixture(t)
	_, err := f.AddImage(Image{Name: "v1", ID: images.Hash{9}}, func() error { t.Error("it was stored"); return nil })
	f.refused(err, "already named")
}

func TestEnrolmentIsOpenOnlyBetweenTheOrderAndTheFirstKey(t *testing.T) {
	f := newFixture(t)
	closed := func(from Applicant, want string) {
		t.Helper()
		_, err := f.Apply(from, wire.Report{})
		f.refused(err, want)
		f.refused(f.Enrol(from, keyOf("intruder")), want)
	}
	closed(f.from("gpu01", 700), "has no order")
	f.order("all", "v1")
	closed(Applicant{From: netip.MustParseAddrPort("10.20.0.99:700"), Node: f.node("gpu01").ID}, "not a node")
	closed(Applicant{From: f.from("gpu01", 700).From, Node: f.node("gpu02").ID}, "not a node")
	closed(f.from("gpu01", 1024), "only root")
	f.refused(f.Enrol(f.from("gpu01", 700), nil), "key of its own")
	f.must(f.Enrol(f.from("gpu01", 700), keyOf("gpu01")))
	f.refused(f.Enrol(f.from("gpu02", 700), keyOf("gpu01")), "key of its own")
	closed(f.from("gpu01", 700), "has a key already")
	f.order("gpu01", "v2")
	closed(f.from("gpu01", 700), "has a key already")
	_, err := f.Connect(nil, wire.Report{})
	f.refused(err, "no node has this key")

	_, err = f.Order(Reimage{Nodes: "gpu01", NewKey: true})
	f.must(err, f.Enrol(f.from("gpu01", 700), keyOf("new")))
	_, err = f.Connect(keyOf("gpu01"), wire.Report{})
	f.refused(err, "no node has this key")
}

func TestANodeRestartsOnlyOnceItHasTheImage(t *testing.T) {
	f := newFixture(t)
	link, report := f.install("gpu01")
	f.install("gpu02")
	report.Users = []int{1001}
	f.now = f.now.Add(spreadTime)
	order := f.order("gpu01", "v2")
	report.Fetch = wire.Fetch{Order: order.Number}
	f.must(link.Report(report))
	f.is("gpu01", Updating)
	f.lands(Arrival{UID: 1001}, "gpu01")
	if w := wanted(link); w.Restart || w.Order != order {
		t.Errorf("wanted %+v", w)
	}

	report.Fetch.Done = true
	f.must(link.Report(report))
	f.is("gpu01", Draining)
	f.lands(Arrival{UID: 1001}, "gpu02: gpu01 is restarting, so you are on gpu02")
	f.lands(Arrival{UID: 1001, Target: "gpu01"}, "gpu01 takes no logins now: it is restarting")
	if !wanted(link).Restart || f.node("gpu01").BootOrder().Image != (images.Hash{1}) {
		t.Error("not told to restart, or the network serves an untried kernel")
	}

	f.must(link.Report(healthy(order)))
	f.is("gpu01", Ready)
	if n := f.node("gpu01"); n.OrderOpen() || n.BootOrder().Image != order.Image {
		t.Errorf("%+v", n)
	}
}

func TestAFailedOrderIsClosedAndItsReasonStaysText(t *testing.T) {
	f := newFixture(t)
	link, report := f.install("gpu01")
	report.Failure = wire.Failure{Order: f.order("gpu01", "v2").Number, Reason: "bad\x1b[2J\nline"}
	f.must(link.Report(report))
	f.is("gpu01", Ready)
	if n := f.node("gpu01"); n.Failure != "reimage with v2 failed: bad [2J line" || wanted(link).Order.Number != 0 {
		t.Errorf("%+v", n)
	}
}

func TestReadyIsObservedNotAssumed(t *testing.T) {
	f := newFixture(t)
	link, report := f.install("gpu01")
	report.Problems = []string{"no /home"}
	f.must(link.Report(report))
	f.is("gpu01", Unhealthy)
	_, err := f.place(Arrival{UID: 1001})
	f.refused(err, "no node is ready")
	link.Close(true)
	f.is("gpu01", Down)
}

func TestOnlySilentNodesThatShouldBeOnAreWoken(t *testing.T) {
	f := newFixture(t)
	link, report := f.install("gpu01")
	if names := f.woken(time.Minute); len(names) > 0 {
		t.Errorf("woke %v", names)
	}
	link.Close(true)
	if names := f.woken(10 * time.Minute); len(names) < 10 || len(names) > 20 || slices.Contains(names, "gpu02") {
		t.Errorf("woke %v", names)
	}
	_, err := f.Connect(keyOf("gpu01"), report)
	if f.must(err); len(f.woken(time.Minute)) > 0 {
		t.Error("still waking a node that is back")
	}
}

func TestARestartKeepsOrdersAndAssumesNothing(t *testing.T) {
	f := newFixture(t)
	_, report := f.install("gpu01")
	order, id := f.order("gpu01", "v2"), f.ID
	f.must(f.store.db.Close()) // as a kill would, with nothing flushed
	f.open(f.Options)
	f.is("gpu01", Unknown)
	link, err := f.Connect(keyOf("gpu01"), report)
	f.must(err)
	events, err := f.Events("", 100)
	if f.must(err); wanted(link).Order != order || f.ID != id || events[len(events)-1].Kind != "ordered" {
		t.Errorf("after the restart: %+v, %v", f.node("gpu01"), events)
	}
}

func TestStoresThatCannotBeUsedAreRefused(t *testing.T) {
	f := newFixture(t)
	_, err := Open(f.Options)
	f.refused(err, "already running")
	f.must(f.Close())
	moved := f.Options
	moved.Network = netip.MustParsePrefix("10.30.0.1/24")
	_, err = Open(moved)
	f.refused(err, "does not suit the node")

	f.open(f.Options)
	f.must(f.store.db.Update(func(tx *bbolt.Tx) error {
		return put(tx, metaBucket, []byte(metaBucket), meta{Format: storeFormat + 1})
	}), f.Close())
	_, err = Open(f.Options)
	f.refused(err, "needs a newer bastionctl")
}
