// Package chain decides which node takes an image from which.
//
// Nodes that lack the same pieces form a line. The bastion sends to the first,
// and each passes on what it gets as it comes, so every port carries one copy
// each way. A line is as slow as its slowest hop, so a node that falls behind
// goes to the end. That rule also sorts nodes by switch: hops that share a link
// between switches are slow, and one that has it alone is not.
package chain

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	window = 500 * time.Millisecond
	// A hop may run at this share of the best rate for ever. Below it, the time that it loses adds up.
	fairShare = 0.85
	maxLost   = 300 * time.Millisecond
	// backlog is more than a node that keeps up has in hand.
	backlog = 4 << 20
	shunned = math.MaxInt

	auditAfter    = 3 * window
	pauseTime     = 2 * window
	worthAuditing = 20 * pauseTime
)

// Sighting is what a node has last said of its fetch.
type Sighting struct {
	Received, Missing int64
	Begun, Done       bool
	Away              bool // it is restarting, or has lost its link
}

// Chain is one line of nodes.
type Chain struct {
	members []*member
	named   map[string]*member
	best    float64 // bytes a second that a hop has kept up
	started time.Time
	judged  time.Time
	windows time.Time // when the present one began

	paused   bool
	pausedAt time.Time
}

type member struct {
	Sighting
	name    string
	strikes int

	counted, windowStart int64     // values of Received
	rates                []float64 // in the last windows
	lost                 time.Duration
}

// See takes in a node's news. A new node joins at the end.
func (c *Chain) See(name string, s Sighting) {
	if c.named == nil {
		c.named = map[string]*member{}
	}
	m := c.named[name]
	if m == nil {
		m = &member{name: name, counted: s.Received, windowStart: s.Received}
		c.members, c.named[name] = append(c.members, m), m
	}
	if s.Received < m.Received { // it has started again
		m.counted, m.windowStart = s.Received, s.Received
	}
	m.Sighting = s
}

// Retain drops the nodes that no longer belong.
func (c *Chain) Retain(belongs func(name string) bool) {
	maps.DeleteFunc(c.named, func(name string, _ *member) bool { return !belongs(name) })
	c.members = slices.DeleteFunc(c.members, func(m *member) bool { return c.named[m.name] == nil })
}

func (m *member) fetching() bool { return !m.Done && !m.Away }

// Active reports whether any node is still fetching.
func (c *Chain) Active() bool { return slices.ContainsFunc(c.members, (*member).fetching) }

// Shun keeps a node that has failed a peer from serving. It reports whether that is news.
func (c *Chain) Shun(name string) bool {
	m := c.named[name]
	if m == nil || m.strikes == shunned {
		return false
	}
	m.strikes = shunned
	c.moveBack(m)
	return true
}

// hops calls visit for each node that is fetching, with its source: nil for the bastion.
func (c *Chain) hops(visit func(from, to *member)) {
	var from *member
	for _, m := range c.members {
		if m.fetching() {
			visit(from, m)
		}
		if !m.Away && m.strikes != shunned {
			from = m
		}
	}
}

// Sources returns the peer of each node that has one.
func (c *Chain) Sources() map[string]string {
	sources := map[string]string{}
	c.hops(func(from, to *member) {
		if from != nil {
			sources[to.name] = from.name
		}
	})
	return sources
}

// Judge reorders the line if a hop is holding it up. Call it about ten times a second.
func (c *Chain) Judge(now time.Time) {
	if c.best == 0 && !slices.ContainsFunc(c.members, func(m *member) bool { return m.Received > 0 }) {
		c.started, c.judged, c.windows = now, now, now
	}
	c.measure(now)
	elapsed := min(now.Sub(c.judged), window)
	c.judged = now
	var slowFrom, slow *member
	c.hops(func(from, to *member) {
		if c.best == 0 || c.paused || !to.fedBy(from) {
			to.lost = 0
		} else {
			gained := float64(to.Received-to.counted) / c.best * float64(time.Second)
			to.lost = max(to.lost+time.Duration(fairShare*float64(elapsed)-gained), 0)
		}
		if to.counted = to.Received; slow == nil && to.lost > maxLost && c.mendable(from, to) {
			slowFrom, slow = from, to
		}
	})
	if slow != nil {
		c.mend(slowFrom, slow)
	}
	c.audit(now)
}

// fedBy reports whether a node's rate is its own doing, and not for want of pieces.
func (m *member) fedBy(from *member) bool {
	if m.Begun && m.Missing == 0 {
		return false // it is busy with its disk
	}
	return from == nil || from.Done || from.Begun && (!m.Begun || from.Missing+backlog < m.Missing)
}

// measure takes the lowest of a few windows' rates, since buffers make some look fast.
func (c *Chain) measure(now time.Time) {
	elapsed := now.Sub(c.windows)
	if elapsed < window {
		return
	}
	c.windows = now
	for _, m := range c.members {
		if m.Received == 0 {
			continue
		}
		m.rates = append(m.rates[max(len(m.rates)-3, 0):], float64(m.Received-m.windowStart)/elapsed.Seconds())
		if m.windowStart = m.Received; len(m.rates) > 1 {
			c.best = max(c.best, slices.Min(m.rates))
		}
	}
}

func (c *Chain) mendable(from, to *member) bool {
	behind := c.members[slices.Index(c.members, to)+1:]
	return to.strikes != shunned && (slices.ContainsFunc(behind, (*member).fetching) || from != nil && from.Done)
}

// mend blames a hop's receiver, unless the sender has finished: then that may be
// the slow one, and the line does as well without it.
func (c *Chain) mend(from, to *member) {
	if from != nil && from.Done {
		from.strikes = shunned
	} else {
		to.strikes++
		c.moveBack(to)
	}
	// If the bastion's own link has become busy, no order is better: so expect less each time.
	c.best *= 0.97
	for _, m := range c.members {
		m.lost = 0
	}
}

// moveBack puts a node behind all that have been slow no more often.
func (c *Chain) moveBack(m *member) {
	from := slices.Index(c.members, m)
	to := from
	for i := from; i < len(c.members); i++ {
		if c.members[i].strikes <= m.strikes {
			to = i
		}
	}
	c.members = slices.Insert(slices.Delete(c.members, from, from+1), to, m)
}

// audit has all but the first node wait for a moment, once. While they keep up
// with it, nothing shows whether it is slow or shares its way with later hops.
// The pause gives it that way alone, and the second node a backlog to run at.
func (c *Chain) audit(now time.Time) {
	switch fetching := c.fetching(); {
	case c.paused && now.Sub(c.pausedAt) >= pauseTime && c.windows.Equal(now):
		c.paused = false
	case c.pausedAt.IsZero() && now.Sub(c.started) > auditAfter:
		c.pausedAt = now
		if c.paused = len(fetching) > 1 && float64(fetching[0].Missing) > worthAuditing.Seconds()*c.best; !c.paused {
			return
		}
	default:
		return
	}
	c.windows = now
	for _, m := range c.members {
		m.rates, m.windowStart, m.lost = nil, m.Received, 0
	}
}

// Waits reports whether a node is to take nothing for now.
func (c *Chain) Waits(name string) bool {
	m := c.named[name]
	return c.paused && m != nil && m.fetching() && m != c.members[slices.IndexFunc(c.members, (*member).fetching)]
}

func (c *Chain) fetching() []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !m.fetching() })
}
