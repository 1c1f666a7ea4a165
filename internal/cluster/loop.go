package cluster

import (
	"context"
	"time"

	"bastionctl/power"
)

const (
	tick = 100 * time.Millisecond
	// rejoin gives running nodes time to find a restarted daemon before it wakes them.
	rejoin = 5 * time.Second
)

// Run carries rollouts on, and wakes the nodes that should be on and are not heard from, until ctx ends.
func (c *Cluster) Run(ctx context.Context, wake func(Node) error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if n, due := c.step(); due {
			if err := wake(n); err != nil {
				c.Log.Error("waking failed", "node", n.Name, "error", err)
			}
		}
	}
}

// step notes what time has changed, and returns the node to wake next. One a
// tick keeps a rack's power supplies from all starting in the same instant.
func (c *Cluster) step() (next Node, due bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Now()
	if len(c.chains) > 0 || c.find(Node.OrderOpen) != nil {
		c.roll(now)
	}
	var longest *node
	for _, n := range c.nodes {
		c.tellState(n)
		c.tellCause(n)
		if n.needsWaking(c.started, now) && (longest == nil || n.nextWake.Before(longest.nextWake)) {
			longest = n
		}
	}
	if n := longest; n != nil {
		c.countWake(n)
		next, due, n.nextWake = n.Node, true, now.Add(power.Backoff(max(n.wakes, 1)))
	}
	if now.Sub(c.flushed) >= time.Second {
		c.flushed = now
		if err := c.flush(); err != nil {
			c.Log.Error("events are kept in memory for now", "error", err)
		}
	}
	return next, due
}

// roll tries a store that has refused a change only once a second.
func (c *Cluster) roll(now time.Time) {
	if c.unwritten == nil || now.Sub(c.flushed) >= time.Second {
		if err := c.advance(); err != nil {
			c.Log.Error("rollouts wait", "error", err)
		}
	}
	c.route()
}

// countWake leaves out the calls to a node that seems to be booting. They are
// sent only in case its power failed again.
func (c *Cluster) countWake(n *node) {
	if n.state == Booting {
		return
	}
	if n.wakes++; n.wakes == 1 {
		c.tell(n.Name, "waking", "by Wake-on-LAN, until it answers")
	}
}

func (n *node) needsWaking(started, now time.Time) bool {
	mayBeRunning := n.Key != nil && now.Sub(started) < rejoin
	return n.link == nil && n.wantedOn() && !mayBeRunning && !n.rescue.alive(now) && !now.Before(n.nextWake)
}
