package cluster

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"bastionctl/internal/wire"
)

const (
	// hold keeps a user on a node until its reports can show their processes.
	hold = 10 * time.Second
	// claim is how long a newcomer counts as about to take a GPU.
	claim = 2 * time.Minute
	// upgradeTime is enough for 250 nodes to fetch the binary over a gigabit link, with the usual wait.
	upgradeTime = 40 * time.Second
	// spreadTime is how long a login waits for its node to take in a change, such as the user's new account.
	spreadTime = 3 * time.Second
)

// Arrival is a login that needs a node.
type Arrival struct {
	UID    int
	Admin  bool
	Target string // a node, a tag, or nothing
	Silent string // a node that has just failed to answer
}

// Destination is where a login goes.
type Destination struct {
	Node    string
	Address netip.AddrPort
	HostKey ed25519.PublicKey
	Notice  string // why it is not the user's usual node, if it is not
}

// home is the node that a user was last sent to.
type home struct {
	UID  int    `json:"uid"`
	Node string `json:"node"`
}

type visit struct {
	uid  int
	node string
}

var errWait = errors.New("the cluster is busy: try again in a moment")

// Place chooses a node for a login. It waits for one that is expected back in
// seconds, so that a restart or an upgrade moves nobody. Its errors are for the
// user to read.
func (c *Cluster) Place(ctx context.Context, a Arrival) (to Destination, err error) {
	c.until(ctx, func() bool {
		to, err = c.place(a)
		return !errors.Is(err, errWait)
	})
	return to, err
}

func (c *Cluster) place(a Arrival) (Destination, error) {
	maps.DeleteFunc(c.arrivals, func(_ visit, t time.Time) bool { return c.Now().Sub(t) > claim })
	candidates, err := c.candidates(a.Target)
	if err != nil {
		return Destination{}, err
	}
	var open, closed []*node
	for _, n := range candidates {
		if c.refusal(n, a) == "" {
			open = append(open, n)
		} else {
			closed = append(closed, n)
		}
	}
	best := c.choose(open, a.UID)
	switch {
	case c.worthWaiting(best, closed, a):
		return Destination{}, errWait
	case best == nil:
		return Destination{}, c.explain(closed, a)
	}
	to := Destination{Node: best.Name, Address: best.SSH(), HostKey: best.report.HostKey}
	old := c.nodes[c.homes[a.UID]]
	if slices.Contains(closed, old) {
		to.Notice = fmt.Sprintf("%s %s, so you are on %s", old.Name, c.refusal(old, a), best.Name)
	}
	// Only a newcomer claims a GPU, and a visit to another node leaves the home where the work is.
	if !best.hasWork(a.UID) {
		c.arrivals[visit{a.UID, best.Name}] = c.Now()
	}
	if old != best && (a.Target == "" || old == nil || slices.Contains(closed, old) || !old.hasWork(a.UID)) {
		c.setHome(a.UID, best.Name)
	}
	return to, nil
}

func (c *Cluster) setHome(uid int, node string) {
	c.homes[uid] = node
	c.unsaved.homes = append(slices.DeleteFunc(c.unsaved.homes, func(h home) bool { return h.UID == uid }), home{uid, node})
}

func (c *Cluster) candidates(target string) ([]*node, error) {
	target = strings.ToLower(target)
	if n := c.nodes[target]; n != nil {
		return []*node{n}, nil
	}
	nodes := slices.DeleteFunc(c.sorted(), func(n *node) bool { return target != "" && !slices.Contains(n.Tags, target) })
	if target != "" && len(nodes) == 0 {
		return nil, fmt.Errorf("there is no node or tag %q", target)
	}
	return nodes, nil
}

// refusal says why a node cannot take the login, as words that follow its name.
func (c *Cluster) refusal(n *node, a Arrival) string {
	toRepair := a.Admin && strings.EqualFold(a.Target, n.Name)
	switch state, _ := n.judge(c.started, c.Now()); {
	case n.Name == a.Silent:
		return "does not answer"
	case state == Draining:
		return "is restarting"
	case state == Unknown:
		return "is not up yet"
	case state == Failed || state == New:
		return "has no image"
	case !state.working() && (state != Unhealthy || !toRepair):
		return "is " + string(state)
	case slices.Contains(n.report.Missing, a.UID):
		return "has no account for you (its image uses your name or uid)"
	case state != Drained || toRepair || n.hasWork(a.UID):
		return ""
	case n.DrainReason != "":
		return "is drained (" + n.DrainReason + ")"
	}
	return "is drained"
}

func (c *Cluster) explain(closed []*node, a Arrival) error {
	if len(closed) == 1 && strings.EqualFold(a.Target, closed[0].Name) {
		return fmt.Errorf("%s takes no logins now: it %s", closed[0].Name, c.refusal(closed[0], a))
	}
	const shown = 3
	var reasons []string
	for _, n := range closed[:min(len(closed), shown)] {
		reasons = append(reasons, n.Name+" "+c.refusal(n, a))
	}
	if len(closed) > shown {
		reasons = append(reasons, fmt.Sprintf("and %d more", len(closed)-shown))
	}
	which := "node"
	if a.Target != "" {
		which = a.Target + " node"
	}
	return fmt.Errorf("no %s is ready: %s; try again in a few minutes, or tell your admin", which, cmp.Or(strings.Join(reasons, ", "), "none has been added"))
}

// hasWork goes by the node's last report, which may be from before it fell silent.
func (n *node) hasWork(uid int) bool { return slices.Contains(n.report.Users, uid) }

// expected reports whether a node took logins moments ago and is likely to again.
func (c *Cluster) expected(n *node) bool {
	state, _ := n.judge(c.started, c.Now())
	return !state.working() && state != Unhealthy && !n.restartDue() && c.Now().Sub(n.working) < wire.Silence
}

// Upgrading gives a node that fetches the binary longer to report after a
// start. All fetch it at once, and meanwhile their users must not be moved.
func (c *Cluster) Upgrading(key ed25519.PublicKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.find(func(n Node) bool { return n.Holds(key) }); n != nil && n.working.Equal(c.started) {
		n.working = c.started.Add(upgradeTime)
	}
}

func (c *Cluster) worthWaiting(best *node, closed []*node, a Arrival) bool {
	if best != nil && !c.hasRevision(best, c.settings.revision) && c.Now().Sub(c.settings.revised) < spreadTime {
		return true
	}
	settled := best != nil && best.hasWork(a.UID)
	return slices.ContainsFunc(closed, func(n *node) bool {
		// Just after a start, any node that has yet to report may hold their work.
		mayHaveWork := n.hasWork(a.UID) || c.Now().Sub(c.started) < rejoin
		return c.expected(n) && n.Name != a.Silent && (best == nil || c.homes[a.UID] == n.Name || mayHaveWork && !settled)
	})
}

// choose prefers the user's own node; then one that is not due to be reimaged;
// then the most free GPUs; then the least load.
func (c *Cluster) choose(open []*node, uid int) *node {
	if len(open) == 0 {
		return nil
	}
	claims, unseen := map[string]int{}, map[string]int{}
	for v, t := range c.arrivals {
		if n := c.nodes[v.node]; n != nil && n.hasWork(v.uid) {
			claims[v.node]++
		} else if c.Now().Sub(t) < hold {
			claims[v.node]++
			unseen[v.node]++
		}
	}
	free := func(n *node) int { return max(n.report.GPUs.Free-claims[n.Name], 0) }
	load := func(n *node) float64 {
		return (n.report.Load + float64(len(n.report.Users)+unseen[n.Name])) / float64(max(n.report.CPUs, 1))
	}
	due := func(n *node) int {
		if n.OrderOpen() {
			return 1
		}
		return 0
	}
	return slices.MinFunc(open, func(a, b *node) int {
		return cmp.Or(cmp.Compare(c.tie(b, uid), c.tie(a, uid)), due(a)-due(b), cmp.Compare(free(b), free(a)), cmp.Compare(load(a), load(b)))
	})
}

// tie is how strongly a user belongs on a node.
func (c *Cluster) tie(n *node, uid int) (strength int) {
	if n.hasWork(uid) {
		strength = 4
	} else if c.Now().Sub(c.arrivals[visit{uid, n.Name}]) < hold {
		strength = 2
	}
	if strength > 0 && c.homes[uid] == n.Name {
		strength++
	}
	return strength
}
