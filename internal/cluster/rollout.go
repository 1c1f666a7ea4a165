package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"bastionctl/internal/wire"
)

// A rollout is the orders of one reimage command, which share a number. Every
// node fetches at once. Each then restarts when it is released.

// postTime allows for the slowest firmware, and the boot that follows it.
const postTime = 25 * time.Minute

// Turn is a node's part in its rollout.
type Turn struct {
	Batch     int  `json:"batch,omitempty"` // how many may be out at once after the canary; 0 for all, with no canary
	Released  bool `json:"released,omitempty"`
	Cancelled bool `json:"cancelled,omitempty"` // the order was closed through no fault of this node
}

func (n Node) held() bool { return n.Turn.Batch > 0 && !n.Turn.Released }

// prepared reports whether the node has all that it needs for its order.
func (n *node) prepared() bool {
	fetch := n.report.Fetch
	return n.link != nil && (fetch.Order == n.Order.Number && fetch.Done || n.report.Running.Number == n.Order.Number)
}

// busy says what keeps a node that is to restart when idle from doing so.
func (c *Cluster) busy(n *node) []string {
	if !n.Order.WhenIdle || n.link == nil || n.report.Stage == wire.Restarting || n.report.Running.Number == n.Order.Number {
		return nil
	}
	for v, t := range c.arrivals {
		if v.node == n.Name && c.Now().Sub(t) < hold && n.report.Busy == nil {
			return []string{"a login has just been sent there"}
		}
	}
	return n.report.Busy
}

// advance takes every rollout as far as it can go. All that it decides follows
// from what is stored, so a restart of the daemon changes nothing.
func (c *Cluster) advance() error {
	rollouts := map[int][]*node{}
	for _, n := range c.sorted() {
		rollouts[n.Order.Number] = append(rollouts[n.Order.Number], n)
	}
	var ch change
	for _, nodes := range rollouts {
		c.advanceRollout(nodes, &ch)
	}
	if ch.nodes == nil {
		return nil
	}
	return c.commit(ch)
}

func (c *Cluster) advanceRollout(nodes []*node, ch *change) {
	var failed string
	room, out := 1, 0
	for _, n := range nodes {
		switch {
		case n.Good.Number == n.Order.Number:
			room = n.Turn.Batch
		case n.Failure != "" && !n.Turn.Cancelled:
			failed = n.Name
		case n.OrderOpen() && n.Turn.Released:
			out++
		}
	}
	for _, n := range nodes {
		record := n.Node
		switch {
		case !n.OrderOpen():
			continue
		case n.held() && failed != "":
			ch.events = append(ch.events, c.cancel(&record, "was stopped, since "+failed+" failed"))
		case n.Turn.Released && c.overdue(n):
			record.Failure = fmt.Sprintf("reimage with %s failed: silent for %s since its restart: look at its console", n.Order.ImageName, n.silenceLimit())
			ch.events = append(ch.events, c.event(n.Name, "failed", "%s", record.Failure))
		case n.Turn.Released && c.busy(n) != nil:
			record.Turn.Released = false // someone came at the last moment, and the node has seen that too
		case !n.Turn.Released && n.prepared() && c.busy(n) == nil && (!n.held() || out < room):
			record.Turn.Released = true
			out++
		default:
			continue
		}
		ch.nodes = append(ch.nodes, record)
	}
}

// abandon stops the rollouts that nodes are taken out of before their turn has ended well.
func (c *Cluster) abandon(leaving []*node, ch *change) {
	left := map[int]string{}
	for _, n := range leaving {
		if n.Turn.Released && n.Good.Number != n.Order.Number {
			left[n.Order.Number] = n.Name
		}
	}
	for _, n := range c.sorted() {
		if record, name := n.Node, left[n.Order.Number]; name != "" && n.held() && n.OrderOpen() && !slices.Contains(leaving, n) {
			ch.events = append(ch.events, c.cancel(&record, "was stopped, since "+name+" did not finish"))
			ch.nodes = append(ch.nodes, record)
		}
	}
}

// silenceLimit covers a trial that has no network, and the firmware before and after it.
func (n Node) silenceLimit() time.Duration { return n.Order.TrialTime() + 2*postTime }

// overdue leaves a first order open unless others wait for it, since only that keeps the node being woken.
func (c *Cluster) overdue(n *node) bool {
	silent := min(c.Now().Sub(n.heard), c.Now().Sub(c.started))
	return n.link == nil && silent > n.silenceLimit() && (n.Good.Number > 0 || n.Turn.Batch > 0)
}

func (c *Cluster) cancel(n *Node, how string) Event {
	n.Turn.Cancelled, n.Failure = true, fmt.Sprintf("reimage with %s %s", n.Order.ImageName, how)
	return c.event(n.Name, "cancelled", "%s", n.Failure)
}

// Cancel closes the open orders of the nodes named. It returns the nodes that
// had one: those that have begun to restart keep theirs.
func (c *Cluster) Cancel(expr string) ([]Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	selected, err := c.selectNodes(expr)
	if err != nil {
		return nil, err
	}
	if selected = slices.DeleteFunc(selected, func(n *node) bool { return !n.OrderOpen() }); len(selected) == 0 {
		return nil, errors.New("there is no open reimage to cancel")
	}
	var ch change
	for _, n := range selected {
		if record := n.Node; !n.Turn.Released {
			ch.events = append(ch.events, c.cancel(&record, "was cancelled"))
			ch.nodes = append(ch.nodes, record)
		}
	}
	if err := c.commit(ch); err != nil {
		return nil, err
	}
	return c.statuses(selected), nil
}
