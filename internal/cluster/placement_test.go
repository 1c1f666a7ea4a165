package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"bastionctl/internal/gpu"
	"bastionctl/internal/wire"
)

// running is a fixture whose two nodes are ready.
type running struct {
	*fixture
	links   [2]*Link
	reports [2]wire.Report
}

func newRunning(t *testing.T) *running {
	r := &running{fixture: newFixture(t)}
	for i := range r.links {
		r.links[i], r.reports[i] = r.install(fmt.Sprint("gpu0", i+1))
		r.reports[i].CPUs = 8
	}
	r.pass(time.Minute)
	return r
}

// pass lets time go by, and then has each node that is linked report.
func (r *running) pass(d time.Duration) {
	r.now = r.now.Add(d)
	for i, link := range r.links {
		if link != nil {
			r.report(link, r.reports[i])
		}
	}
}

func (r *running) restart() {
	r.must(r.Close())
	r.open(r.Options)
	r.links = [2]*Link{}
}

func (r *running) connect(i int) {
	var err error
	r.links[i], err = r.Connect(keyOf(fmt.Sprint("gpu0", i+1)), r.reports[i])
	r.must(err)
}

// lands wants a node, with its notice after a colon, or else the start of a refusal.
func (f *fixture) lands(a Arrival, want string) {
	f.Helper()
	to, err := f.place(a)
	if got := strings.TrimSuffix(to.Node+": "+to.Notice, ": "); got != want && (err == nil || !strings.HasPrefix(err.Error(), want)) {
		f.Errorf("%+v: got %q, %v; want %q", a, got, err, want)
	}
}

func (r *running) class(uids ...int) string {
	var nodes []string
	for _, uid := range uids {
		to, err := r.place(Arrival{UID: uid})
		r.must(err)
		nodes = append(nodes, to.Node[4:])
	}
	return strings.Join(nodes, "")
}

func TestAClassFillsTheFreeGPUsAndThenSpreadsByLoad(t *testing.T) {
	r := newRunning(t)
	r.reports[0].GPUs, r.reports[1].GPUs = gpu.Count{Total: 8, Free: 1}, gpu.Count{Total: 4, Free: 4}
	r.reports[1].Load = 0.5
	r.pass(0)
	if got := r.class(1, 1, 2, 3, 4, 2, 5, 6, 7, 8, 9, 10, 11); got != "2222122111121" {
		t.Errorf("got %s", got)
	}
}

func TestANewcomerClaimsAGPUOnlyForAWhile(t *testing.T) {
	r := newRunning(t)
	r.reports[0].GPUs.Free, r.reports[1].GPUs.Free = 1, 2
	r.pass(0)
	r.lands(Arrival{UID: 1}, "gpu02")
	r.pass(hold) // and has left
	r.lands(Arrival{UID: 2}, "gpu02")
	r.reports[1].Users = []int{2}
	r.pass(hold) // and has stayed
	r.lands(Arrival{UID: 3}, "gpu01")
	r.pass(claim)
	r.lands(Arrival{UID: 4}, "gpu02")
}

func TestAUserStaysWithTheirWork(t *testing.T) {
	r := newRunning(t)
	r.lands(Arrival{UID: 1, Target: "GPU02"}, "gpu02")
	r.lands(Arrival{UID: 1}, "gpu02")
	r.reports[0].GPUs.Free, r.reports[1].Users = 8, []int{1}
	r.pass(time.Hour)
	r.lands(Arrival{UID: 1, Target: "gpu01"}, "gpu01")
	r.lands(Arrival{UID: 1}, "gpu02")
	r.reports[0].Users = []int{1}
	r.pass(time.Second)
	r.lands(Arrival{UID: 1}, "gpu02")
	r.reports[0].Users, r.reports[1].Users = nil, nil
	r.pass(time.Minute)
	r.lands(Arrival{UID: 1}, "gpu01")
}

func TestARestartMovesNobody(t *testing.T) {
	r := newRunning(t)
	r.lands(Arrival{UID: 1, Target: "gpu02"}, "gpu02")
	r.reports[1].Users = []int{1, 2}
	r.restart()
	r.connect(0)
	r.is("gpu01", Unknown) // until it has the accounts
	r.pass(time.Second)
	r.lands(Arrival{UID: 2}, errWait.Error())
	r.pass(rejoin)
	r.lands(Arrival{UID: 1}, errWait.Error())
	r.lands(Arrival{UID: 3}, "gpu01")
	r.connect(1)
	r.pass(0)
	r.lands(Arrival{UID: 1}, "gpu02")
	r.lands(Arrival{UID: 2}, "gpu02")

	r.restart()
	r.connect(0)
	r.Upgrading(keyOf("gpu02"))
	r.pass(wire.Silence)
	r.lands(Arrival{UID: 1}, errWait.Error())
	r.pass(upgradeTime)
	r.lands(Arrival{UID: 1}, "gpu01: gpu02 is down, so you are on gpu01")
	r.lands(Arrival{UID: 1}, "gpu01")
}

func TestDraining(t *testing.T) {
	r := newRunning(t)
	r.lands(Arrival{UID: 2}, "gpu01")
	r.reports[0].Users = []int{1}
	_, err := r.SetDrained("gpu01", true, "new\x1bfans\n")
	r.must(err)
	r.restart()
	r.connect(0)
	r.connect(1)
	r.pass(0)
	r.is("gpu01", Drained)
	r.lands(Arrival{UID: 1}, "gpu01")
	r.lands(Arrival{UID: 2}, "gpu02: gpu01 is drained (new fans), so you are on gpu02")
	r.lands(Arrival{UID: 2, Target: "gpu01"}, "gpu01 takes no logins now: it is drained (new fans)")
	r.lands(Arrival{UID: 3, Admin: true}, "gpu02")
	r.lands(Arrival{UID: 3, Admin: true, Target: "gpu01"}, "gpu01")
	r.lands(Arrival{UID: 4, Silent: "gpu02"}, "no node is ready: gpu01 is drained (new fans), gpu02 does not answer")
	_, err = r.SetDrained("all", false, "")
	r.must(err)
	r.lands(Arrival{UID: 2, Target: "gpu01"}, errWait.Error())
	r.pass(0)
	r.lands(Arrival{UID: 2, Target: "gpu01"}, "gpu01")
}

func TestTags(t *testing.T) {
	r := newRunning(t)
	for tag, want := range map[string]string{"gpu01": "is a node", "A 100": "cannot be a tag"} {
		_, err := r.SetTagged("all", true, []string{"ok", tag})
		r.refused(err, want)
	}
	_, err := r.SetTagged("gpu02", true, []string{"a100", "old", "a100"})
	_, untagErr := r.SetTagged("@a100", false, []string{"old"})
	if r.must(err, untagErr); fmt.Sprint(r.node("gpu01").Tags, r.node("gpu02").Tags) != "[] [a100]" {
		t.Errorf("got %+v", r.Nodes())
	}
	_, err = r.add("a100", "52:54:00:00:00:09", "")
	r.refused(err, "is a tag")
	r.reports[0].Users, r.reports[1].Missing = []int{1}, []int{2}
	r.pass(0)
	r.lands(Arrival{UID: 1, Target: "a100"}, "gpu02")
	r.lands(Arrival{UID: 1}, "gpu01")
	r.lands(Arrival{UID: 1, Target: "h100"}, `there is no node or tag "h100"`)
	r.lands(Arrival{UID: 2, Target: "a100"}, "no a100 node is ready: gpu02 has no account for you")
}

func TestSpreadNamesTheNodesThatLag(t *testing.T) {
	r := newRunning(t)
	r.Share(wire.Settings{Resolvers: []string{"search lab"}})
	r.report(r.links[0], r.reports[0])
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if lagging := r.Spread(ctx); fmt.Sprint(lagging) != "[gpu02]" {
		t.Errorf("got %v", lagging)
	}
	r.reports[1].Users = []int{1}
	r.pass(0)
	r.links[1].Close(true)
	if away := r.OutOfTouch(1); fmt.Sprint(away, r.OutOfTouch(2)) != "[gpu02] []" {
		t.Errorf("got %v", away)
	}
}

func TestAStoreWithoutHomesOpens(t *testing.T) {
	r := newRunning(t)
	r.must(r.store.db.Update(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte(homeBucket)) }))
	err := r.NoteUID(1500)
	r.restart()
	r.must(r.NoteUID(1000))
	if highest := r.LastUID(); err != nil || highest != 1500 || len(r.Nodes()) != 2 {
		t.Errorf("got uid %d, %v, and %v", highest, err, r.Nodes())
	}
}
