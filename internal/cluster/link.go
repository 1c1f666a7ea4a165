package cluster

import (
	"crypto/ed25519"
	"errors"
	"reflect"
	"slices"
	"time"

	"bastionctl/images/kmod"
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

	revision int64 // of the settings when it opened
	caughtUp bool  // the node has had those, or later ones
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
	n.link = &Link{Changed: changed, changed: changed, cluster: c, node: n, revision: c.settings.revision}
	n.wakes, n.nextWake, n.sign, n.signTime = 0, time.Time{}, "", time.Time{}
	n.trail = trail{}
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

// Wanted returns what is wanted of the node. Until the accounts are known it
// returns false, since an empty list would remove them.
func (l *Link) Wanted() (wire.Wanted, bool) {
	c, n := l.cluster, l.node
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.settings.shared == nil {
		return wire.Wanted{}, false
	}
	wanted := wire.Wanted{Restart: n.restartDue(), Settings: *c.settings.shared, Revision: c.settings.revision}
	wanted.Settings.Name, wanted.Settings.Hosts, wanted.Settings.Drained = n.Name, c.settings.hosts, n.Drained
	if wanted.Rescue = n.Rescue != "" && n.report.Boot == n.rescue.after; n.OrderOpen() && !n.Adopted {
		wanted.Order, wanted.Hold, wanted.Netboot = n.Order, n.held(), n.Netboot
	}
	wanted.Source, wanted.Serves = c.peers(n)
	wanted.Pause, wanted.Started = n.relay.waits, c.started
	return wanted, true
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
	old, wasDue := n.report, n.restartDue()
	n.report, n.heard = report, c.Now()
	n.link.caughtUp = n.link.caughtUp || c.hasRevision(n, n.link.revision)
	if report.Stage == wire.Preparing && report.Boot != old.Boot {
		c.tell(n.Name, "booted", "from %s", report.Boot.From)
	}
	c.tellLog(n, report.Log)
	if fetch := report.Fetch; fetch.Done && fetch.Error == "" && fetch != old.Fetch && fetch.Order == n.Order.Number {
		c.tell(n.Name, "fetched", "%s, with %.1f MB over the network", n.Order.ImageName, float64(fetch.Progress.Received)/1e6)
	}
	if complaint := report.Fetch.Complaint; complaint.Peer != "" {
		c.hear(n, complaint)
	}
	err := errors.Join(c.settle(n, report), c.keepFacts(n), c.noteMissedRescue(n))
	if n.OrderOpen() && !n.Turn.Released && n.prepared() {
		err = errors.Join(err, c.advance())
	}
	if err != nil {
		c.Log.Error("the next report will try again", "node", n.Name, "error", err)
	}
	if n.restartDue() != wasDue {
		n.link.nudge()
	}
	if c.tellState(n); n.state.working() {
		n.working = c.Now()
	}
}

// keepFacts stores what is needed of a node while it is away, such as the key by which other nodes know it.
func (c *Cluster) keepFacts(n *node) error {
	record, report := n.Node, n.report
	if len(report.HostKey) == ed25519.PublicKeySize {
		record.HostKey = report.HostKey
	}
	if len(report.Devices) > 0 {
		record.Devices = report.Devices
	}
	if report.Stage == wire.Running {
		record.Unlocked = report.Unlocked
	}
	record.Previous, record.Netboot = report.Previous, n.OrderOpen() && report.Netboot == n.Order.Number
	if reflect.DeepEqual(record, n.Node) {
		return nil
	}
	return c.commit(change{nodes: []Node{record}})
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

// clean makes a report's text plain and bounds it: root on a node may lie.
func clean(r wire.Report) wire.Report {
	for _, text := range []*string{&r.Boot.From, &r.Running.ImageName, &r.Fetch.Error, &r.Failure.Reason, &r.Fetch.Complaint.Reason, &r.Previous.ImageName, &r.Running.KernelArgs} {
		*text = plain(*text)
	}
	for _, lines := range []*[]string{&r.Problems, &r.Warnings, &r.Busy, &r.Log} {
		var kept []string
		for _, line := range (*lines)[:min(len(*lines), wire.MaxLines)] {
			kept = append(kept, plain(line))
		}
		*lines = kept
	}
	r.Devices = slices.Clone(r.Devices[:min(len(r.Devices), wire.MaxLines)])
	for i, d := range r.Devices {
		r.Devices[i] = kmod.Device{Role: plain(d.Role), Modalias: plain(d.Modalias), Module: plain(d.Module)}
	}
	if len(r.HostKey) != ed25519.PublicKeySize {
		r.Problems = append(r.Problems, "it has no SSH host key")
	}
	return r
}
