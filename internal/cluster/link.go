package cluster

import (
	"crypto/ed25519"
	"errors"
	"time"

	"bastionctl/internal/wire"
)

// Link is a node's connection. A node has one: a newer link ends the older.
type Link struct {
	// Changed is signalled when Wanted may have a new answer, and closed when
	// the link is to end.
	Changed <-chan struct{}

	cluster *Cluster
	node    *node
	changed chan struct{}
}

var errUnlinked = errors.New("the link has ended")

// Connect opens the link of the node that holds key, with its first report.
func (c *Cluster) Connect(key ed25519.PublicKey, first wire.Report) (*Link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.find(func(n Node) bool { return n.Holds(key) })
	if n == nil {
		return nil, errors.New("no node has this key")
	}
	n.unlink()
	changed := make(chan struct{}, 1)
	n.link = &Link{Changed: changed, changed: changed, cluster: c, node: n}
	n.wakes, n.nextWake, n.sign, n.signTime = 0, time.Time{}, "", time.Time{}
	n.link.nudge()
	c.observe(n, clean(first))
	return n.link, nil
}

func (n *node) unlink() {
	if n.link != nil {
		close(n.link.changed)
		n.link = nil
	}
}

func (l *Link) nudge() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (c *Cluster) nudgeAll() {
	for _, n := range c.nodes {
		if n.link != nil {
			n.link.nudge()
		}
	}
}

// Refresh signals every link, after a change of the settings that nodes share.
func (c *Cluster) Refresh() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nudgeAll()
}

// Wanted returns what is wanted of the node, adding names to the settings that all share.
func (l *Link) Wanted(shared wire.Settings) wire.Wanted {
	c, n := l.cluster, l.node
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := wire.Wanted{Drained: n.drained(), Settings: shared}
	wanted.Settings.Name = n.Name
	if n.OrderOpen() {
		wanted.Order = n.Order
	}
	wanted.Settings.Hosts = []wire.Host{{Name: "bastion", IP: c.Network.Addr()}}
	for _, other := range c.sorted() {
		wanted.Settings.Hosts = append(wanted.Settings.Hosts, wire.Host{Name: other.Name, IP: other.IP})
	}
	return wanted
}

// Report takes in what the node says.
func (l *Link) Report(report wire.Report) error {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	if l.node.link != l {
		return errUnlinked
	}
	l.cluster.observe(l.node, clean(report))
	return nil
}

func (c *Cluster) observe(n *node, report wire.Report) {
	old, wasDrained := n.report, n.drained()
	n.report = report
	if report.Stage == wire.Preparing && report.Boot != old.Boot {
		c.tell(n.Name, "booted", "from %s", report.Boot.From)
	}
	if fetch := report.Fetch; fetch.Done && fetch != old.Fetch && fetch.Order == n.Order.Number {
		c.tell(n.Name, "fetched", "%s, with %.1f MB over the network", n.Order.ImageName, float64(fetch.Progress.Received)/1e6)
	}
	if err := c.settle(n, report); err != nil {
		c.Log.Error("the next report will try again", "node", n.Name, "error", err)
	}
	if n.drained() != wasDrained {
		n.link.nudge()
	}
	c.tellState(n)
}

// Close ends the link. A node that was changing hands (init to agent, one
// kernel to the next) is expected back, unless it fell silent.
func (l *Link) Close(silent bool) {
	c, n := l.cluster, l.node
	c.mu.Lock()
	defer c.mu.Unlock()
	if n.link != l {
		return
	}
	n.unlink()
	if !silent && n.report.Stage != wire.Running {
		n.sign, n.signTime = describeStage(n.report), c.Now()
	}
	c.tellState(n)
}

const maxLines = 20

// clean makes a report's text plain and bounds it: root on a node may lie.
func clean(r wire.Report) wire.Report {
	for _, text := range []*string{&r.Boot.From, &r.Running.ImageName, &r.Fetch.Error, &r.Failure.Reason} {
		*text = plain(*text)
	}
	for _, lines := range []*[]string{&r.Problems, &r.Warnings} {
		var kept []string
		for _, line := range (*lines)[:min(len(*lines), maxLines)] {
			kept = append(kept, plain(line))
		}
		*lines = kept
	}
	if len(r.HostKey) != ed25519.PublicKeySize {
		r.Problems = append(r.Problems, "it has no SSH host key")
	}
	return r
}
