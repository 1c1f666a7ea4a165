package cluster

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"bastionctl/internal/wire"
)

// settings are what all nodes are told. Each change is a revision, which a node
// reports once it is in force there.
type settings struct {
	shared   *wire.Settings // nil until the accounts are known
	hosts    []wire.Host
	revision int64
	revised  time.Time
}

// newSettings starts at random, so that a revision from before a restart is not taken for one of ours.
func newSettings() settings { return settings{revision: 1 + rand.Int64N(1<<52)} }

// Share sets the settings that are the same for all nodes.
func (c *Cluster) Share(shared wire.Settings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !reflect.DeepEqual(c.settings.shared, &shared) {
		c.settings.shared = &shared
		c.revise()
	}
}

func (c *Cluster) listHosts() {
	hosts := []wire.Host{{Name: "bastion", IP: c.Network.Addr()}}
	for _, n := range c.sorted() {
		host := wire.Host{Name: n.Name, IP: n.IP}
		if !n.Adopted { // whose port 22 has a key that we do not know, and whose uids are not all ours
			host.Key = n.HostKey
		}
		hosts = append(hosts, host)
	}
	if !reflect.DeepEqual(c.settings.hosts, hosts) {
		c.settings.hosts = hosts
		c.revise()
	}
}

func (c *Cluster) revise() {
	c.settings.revision++
	c.settings.revised = c.Now()
	c.nudgeAll()
}

func (c *Cluster) hasRevision(n *node, revision int64) bool {
	return revision <= n.report.Revision && n.report.Revision <= c.settings.revision
}

// Spread waits until every running node, or each of those named, has the present
// settings. If ctx ends first, it returns those that do not.
func (c *Cluster) Spread(ctx context.Context, only ...string) (lagging []string) {
	c.mu.Lock()
	revision := c.settings.revision
	c.mu.Unlock()
	c.until(ctx, func() bool {
		lagging = nil
		for _, n := range c.sorted() {
			running := n.link != nil && n.report.Stage == wire.Running
			if (running || c.expected(n)) && (only == nil || slices.Contains(only, n.Name)) && !c.hasRevision(n, revision) {
				lagging = append(lagging, n.Name)
			}
		}
		return lagging == nil
	})
	return lagging
}

// OutOfTouch returns the nodes that have no link, and last reported work of the uid.
func (c *Cluster) OutOfTouch(uid int) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.sorted() {
		if n.link == nil && n.hasWork(uid) {
			names = append(names, n.Name)
		}
	}
	return names
}

// until calls done, with the lock held, until it returns true or ctx ends.
func (c *Cluster) until(ctx context.Context, done func() bool) {
	for {
		c.mu.Lock()
		finished := done()
		c.mu.Unlock()
		if finished || ctx.Err() != nil {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}
