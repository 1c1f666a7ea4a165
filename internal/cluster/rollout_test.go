package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

// rack is six nodes that run v1, and have fetched what a request orders.
type rack struct {
	*fixture
	links   map[string]*Link
	reports map[string]wire.Report
	ordered wire.Order
}

func newRack(t *testing.T, request Reimage) *rack {
	r := &rack{fixture: newFixture(t), links: map[string]*Link{}, reports: map[string]wire.Report{}}
	for i := 1; i <= 6; i++ {
		name := fmt.Sprintf("gpu%02d", i)
		_, err := r.add(name, fmt.Sprintf("52:54:00:00:00:%02x", i), "")
		r.must(err)
		r.links[name], r.reports[name] = r.install(name)
	}
	request.Nodes, request.Image = "all", "v2"
	ordered, err := r.Order(request)
	r.must(err)
	r.ordered = ordered[0].Order
	return r
}

func (r *rack) say(name string, change func(*wire.Report)) {
	report := r.reports[name]
	change(&report)
	r.reports[name] = report
	r.report(r.links[name], report)
	r.step()
}

func (r *rack) fetched() *rack {
	for _, n := range r.Nodes() {
		r.say(n.Name, func(report *wire.Report) { report.Fetch = wire.Fetch{Order: r.ordered.Number, Done: true} })
	}
	return r
}

func (r *rack) pass(name string) {
	r.say(name, func(report *wire.Report) { *report = healthy(r.ordered) })
}

// stand has a letter for each node: waiting, out, done, failed or cancelled.
func (r *rack) stand(want string) {
	r.Helper()
	var got strings.Builder
	for _, n := range r.Nodes() {
		switch {
		case n.Turn.Cancelled:
			got.WriteString("c")
		case n.Failure != "":
			got.WriteString("f")
		case !n.OrderOpen():
			got.WriteString("d")
		case n.Turn.Released:
			got.WriteString("o")
		default:
			got.WriteString("w")
		}
	}
	if got.String() != want {
		r.Errorf("the nodes stand %s, want %s", &got, want)
	}
}

func TestARollingReimageHasACanaryThenBatchesAndStopsAtAFailure(t *testing.T) {
	r := newRack(t, Reimage{Rolling: true, Batch: 2})
	r.stand("wwwwww")
	r.fetched().stand("owwwww")
	if w := wanted(r.links["gpu02"]); !w.Hold || w.Restart {
		t.Errorf("wanted %+v", w)
	}
	r.pass("gpu01")
	r.stand("doowww")
	r.pass("gpu03")
	r.stand("dodoww")
	r.say("gpu02", func(report *wire.Report) { report.Failure = wire.Failure{Order: r.ordered.Number} })
	r.stand("dfdocc")
	r.pass("gpu04")
	r.stand("dfddcc")
}

func TestRescuingTheCanaryStopsTheRollout(t *testing.T) {
	r := newRack(t, Reimage{Rolling: true}).fetched()
	r.order("gpu01", "v1")
	r.step()
	r.stand("wccccc")
}

func TestARestartedDaemonReleasesNoSecondCanary(t *testing.T) {
	r := newRack(t, Reimage{Rolling: true}).fetched()
	r.must(r.store.db.Close())
	r.open(r.Options)
	_, err := r.Connect(keyOf("gpu02"), r.reports["gpu02"])
	r.must(err)
	r.stand("owwwww")
}

func TestASilentCanaryHasTimeForItsFirmware(t *testing.T) {
	r := newRack(t, Reimage{Rolling: true}).fetched()
	r.say("gpu01", func(report *wire.Report) { report.Stage = wire.Restarting })
	r.links["gpu01"].Close(false)
	r.now = r.now.Add(24 * time.Minute)
	r.step()
	r.is("gpu01", Booting)
	r.stand("owwwww")
	r.now = r.now.Add(37 * time.Minute)
	r.woken(time.Second)
	r.stand("fccccc")
	_, err := r.Connect(keyOf("gpu01"), healthy(r.ordered))
	r.must(err)
	r.stand("dccccc")
}

func TestWhenIdleWaitsForReportsAndForLoginsOnTheirWay(t *testing.T) {
	r := newRack(t, Reimage{WhenIdle: true})
	busy := func(report *wire.Report) { report.Busy = []string{"GPU memory is in use"} }
	r.say("gpu01", busy)
	r.now = r.now.Add(rejoin)
	r.lands(Arrival{UID: 1001, Target: "gpu02"}, "gpu02")
	r.fetched().stand("wwoooo")
	r.say("gpu03", busy)
	r.now = r.now.Add(hold)
	r.step()
	r.stand("wowooo")
	r.is("gpu03", Updating)
}

func TestCancellingSparesOnlyThoseThatHaveBegun(t *testing.T) {
	r := newRack(t, Reimage{Rolling: true}).fetched()
	_, err := r.Cancel("all!gpu06")
	r.must(err)
	r.pass("gpu01")
	r.stand("dcccco")
	_, err = r.Cancel("gpu02")
	r.refused(err, "no open reimage")
}

func TestNodesFetchInALineAndOnlyAFollowerIsBelieved(t *testing.T) {
	r := newRack(t, Reimage{})
	if w := wanted(r.links["gpu02"]); w.Source.Name != "gpu01" || len(w.Serves) != 1 || !w.Serves[0].Equal(keyOf("gpu03")) {
		t.Errorf("wanted %+v", w)
	}
	for _, name := range []string{"gpu06", "gpu03"} {
		before := r.node("gpu03").Source
		r.say(name, func(report *wire.Report) { report.Fetch.Complaint = wire.Complaint{Peer: "gpu02"} })
		if moved := r.node("gpu03").Source != before; moved != (name == "gpu03") {
			t.Errorf("on the word of %s, gpu03 follows %s", name, r.node("gpu03").Source)
		}
	}
}

func TestTheNetworkServesAnUntriedKernelOnce(t *testing.T) {
	r := newRack(t, Reimage{}).fetched()
	r.say("gpu01", func(report *wire.Report) { report.Netboot = r.ordered.Number })
	r.must(r.NetbootSent("gpu01"))
	if r.node("gpu01").BootOrder() != r.ordered {
		t.Error("a user of the running node has used up its boot")
	}
	r.links["gpu01"].Close(false)
	if r.must(r.NetbootSent("gpu01")); r.node("gpu01").BootOrder().ImageName != "v1" {
		t.Error("it is served again")
	}
}

func TestAnImageThatIsNeededIsNotRemoved(t *testing.T) {
	r := newRack(t, Reimage{})
	remove := func(names ...string) error {
		return r.RemoveImages(names, func([]images.Hash) error { t.Error("pieces are collected"); return nil })
	}
	r.refused(remove("v1"), "run by gpu[01-06]")
	r.refused(remove("v2"), "ordered for gpu[01-06]")
	r.refused(remove("v3"), "no image is named")
	old := r.node("gpu01").Good
	r.say("gpu01", func(report *wire.Report) { *report = healthy(r.ordered); report.Previous = old })
	r.refused(remove("v1"), "the previous image of gpu01")
	if back := r.order("gpu01", "previous"); back.Image != old.Image {
		t.Errorf("got %+v", back)
	}
	_, err := r.Order(Reimage{Nodes: "gpu02", Image: "previous"})
	r.refused(err, "has run no other image")
}
