package chain

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	wire     = 100e6 // bytes a second, of every port and of the link between the switches
	copyTime = 60 * time.Second
	size     = wire * 60
	tick     = 50 * time.Millisecond
)

// network is a model in which hops share a port or the link between two switches evenly.
type network struct {
	far          map[string]bool
	down, up     map[string]float64 // a share of the wire, for ports that are slow
	have         map[string]float64
	finished     map[string]time.Duration
	sent, trunks float64
}

func names(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf("n%02d", i))
	}
	return all
}

// run has the nodes join in order, 100 ms apart.
func (w *network) run(nodes []string) {
	w.have, w.finished = map[string]float64{"": size}, map[string]time.Duration{}
	var c Chain
	for now := time.Duration(0); len(w.finished) < len(nodes) && now < 10*copyTime; now += tick {
		joined := nodes[:min(len(nodes), 1+int(now/(2*tick)))]
		for _, n := range joined {
			c.See(n, Sighting{Received: int64(w.have[n]), Missing: int64(size - w.have[n]), Begun: true, Done: w.have[n] == size})
		}
		c.Judge(time.Unix(0, 0).Add(now))
		w.step(slices.DeleteFunc(slices.Clone(joined), c.Waits), c.Sources(), now)
	}
}

func (w *network) step(nodes []string, sources map[string]string, now time.Duration) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n string) bool { return w.have[n] == size })
	load := map[string]float64{}
	crossing := func(n string) string { return fmt.Sprint(w.far[sources[n]], w.far[n]) }
	for _, n := range nodes {
		if w.have[sources[n]] > w.have[n] {
			load[sources[n]]++
			load[crossing(n)]++
		}
	}
	for _, n := range nodes {
		from := sources[n]
		share := min(cmp.Or(w.down[n], 1), cmp.Or(w.up[from], 1)/max(load[from], 1))
		if w.far[from] != w.far[n] {
			share = min(share, 1/max(load[crossing(n)], 1))
		}
		moved := max(min(share*wire*tick.Seconds(), w.have[from]-w.have[n]), 0)
		if w.have[n] += moved; w.have[n] > size-1 {
			w.have[n], w.finished[n] = size, now
		}
		if from == "" {
			w.sent += moved / size
		}
		if w.far[from] != w.far[n] {
			w.trunks += moved / size
		}
	}
}

func (w *network) within(t *testing.T, copies float64, nodes []string, except string) {
	t.Helper()
	for _, n := range nodes {
		if took, done := w.finished[n]; !done || n != except && took.Seconds() > copies*copyTime.Seconds() {
			t.Errorf("%s took %s (done: %v), want %.2f copies", n, took, done, copies)
		}
	}
}

func TestEveryoneHasItAfterAboutOneCopy(t *testing.T) {
	w := network{}
	w.run(names(32))
	if w.within(t, 1.1, names(32), ""); w.sent > 1.05 {
		t.Errorf("the bastion sent %.2f copies", w.sent)
	}
}

func TestASlowNodeAnywhereHoldsUpNobody(t *testing.T) {
	for _, slow := range names(8) {
		w := network{down: map[string]float64{slow: 0.5}}
		w.run(names(8))
		w.within(t, 1.1, names(8), slow)
	}
}

func TestANodeThatSendsSlowlyCostsAtMostOneMoreCopy(t *testing.T) {
	w := network{up: map[string]float64{"n02": 0.01}}
	w.run(names(8))
	w.within(t, 2.2, names(8), "")
}

func TestNodesSortThemselvesBySwitch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		w := network{far: map[string]bool{}}
		for _, n := range names(12) {
			w.far[n] = random.IntN(2) == 0
		}
		w.run(names(12))
		if w.within(t, 1.3, names(12), ""); w.trunks > 2.2 {
			t.Errorf("with %v, the link carried %.2f copies", w.far, w.trunks)
		}
	}
}

func TestAShunnedNodeStillGetsTheImageAndServesNobody(t *testing.T) {
	var c Chain
	for _, n := range names(3) {
		c.See(n, Sighting{})
	}
	if !c.Shun("n00") || c.Shun("n00") || c.Shun("other") {
		t.Error("only the first complaint is news")
	}
	if got := fmt.Sprint(c.Sources()); got != "map[n00:n02 n02:n01]" {
		t.Errorf("got %s", got)
	}
}
