// Package cluster holds what is wanted of each node and what is observed of it,
// and runs the loop that brings the two together. It touches no network itself.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"bastionctl/images/chain"
	"bastionctl/internal/gpu"
	"bastionctl/internal/nodeset"
	"bastionctl/pxe"
)

// Options are what a Cluster needs from its surroundings.
type Options struct {
	Path    string       // of the store
	Network netip.Prefix // the bastion's address on the cluster's network
	Pool    pxe.Range    // of addresses to lend
	Now     func() time.Time
	Log     *slog.Logger

	KernelArgs func(node string, tags []string) string // from the config
}

// Cluster is safe for concurrent use. A method that changes what is wanted has
// made the change durable by the time it returns.
type Cluster struct {
	Options
	ID      uuid.UUID
	store   store
	started time.Time

	naming sync.Mutex // held while an image is stored, which is too slow to hold mu for

	mu        sync.Mutex // guards all below
	meta      meta
	nodes     map[string]*node
	images    map[string]Image
	settings  settings
	homes     map[int]string // by uid
	arrivals  map[visit]time.Time
	unsaved   change // events and homes, written with the next change or by the loop
	flushed   time.Time
	unwritten error // why the last change could not be stored
	chains    map[need]*chain.Chain
	index     index
	strangers strangers
}

// Open loads the cluster from its store, which it creates if need be.
func Open(options Options) (*Cluster, error) {
	s, m, err := openStore(options.Path)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Options: options, ID: m.Cluster, meta: m, store: s, started: options.Now(),
		nodes: map[string]*node{}, images: map[string]Image{},
		homes: map[int]string{}, arrivals: map[visit]time.Time{}, settings: newSettings(), chains: map[need]*chain.Chain{},
	}
	if err := c.load(); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	return c, nil
}

func (c *Cluster) load() error {
	nodes, nodesErr := all[Node](c.store, nodeBucket)
	named, imagesErr := all[Image](c.store, imageBucket)
	homes, homesErr := all[home](c.store, homeBucket)
	met, strangersErr := all[Stranger](c.store, strangerBucket)
	c.strangers = newStrangers(met)
	c.adopt(change{nodes: nodes, images: named, homes: homes})
	for _, n := range c.nodes {
		if err := c.checkAddress(n.IP); err != nil {
			return fmt.Errorf("the config's address does not suit the node %s: %w", n.Name, err)
		}
		n.state, _ = n.judge(c.started, c.started)
		if n.hasSystem() {
			n.working = c.started // it may well be, and has yet to say so
		}
	}
	return errors.Join(nodesErr, imagesErr, homesErr, strangersErr)
}

// Close saves the last events.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(c.flush(), c.store.db.Close())
}

// commit makes a change durable, and only then visible.
func (c *Cluster) commit(ch change) error {
	told := ch.events
	ch.events, ch.homes, ch.strangers = slices.Concat(c.unsaved.events, told), c.unsaved.homes, c.strangers.unsaved()
	if c.unwritten = c.store.write(ch); c.unwritten != nil {
		return c.unwritten
	}
	c.unsaved = change{}
	clear(c.strangers.changed)
	for _, event := range told {
		c.log(event)
	}
	c.adopt(ch)
	if len(ch.nodes)+len(ch.removed) > 0 {
		c.nudgeAll()
	}
	return nil
}

// Unwritten returns why the store has refused the last change, if it has.
func (c *Cluster) Unwritten() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unwritten
}

func (c *Cluster) adopt(ch change) {
	if ch.meta != nil {
		c.meta = *ch.meta
	}
	for _, record := range ch.nodes {
		if c.nodes[record.Name] == nil {
			c.nodes[record.Name] = &node{observed: observed{state: New}}
		}
		c.nodes[record.Name].Node = record
	}
	for _, name := range ch.removed {
		delete(c.nodes, name)
	}
	for _, image := range ch.images {
		c.images[image.Name] = image
	}
	for _, name := range ch.removedImages {
		delete(c.images, name)
	}
	for _, h := range ch.homes {
		c.homes[h.UID] = h.Node
	}
	if len(ch.nodes)+len(ch.removed) > 0 {
		c.listHosts()
		c.reindex()
	}
}

func (c *Cluster) sorted() []*node {
	return slices.SortedFunc(maps.Values(c.nodes), func(a, b *node) int { return nodeset.Compare(a.Name, b.Name) })
}

// Status is a node as the admin sees it.
type Status struct {
	Node
	State    State
	Detail   string
	Cause    string // the likely one, if its boot stalls or loops
	Image    string
	Warnings []string
	Users    []int
	Missing  []int
	GPUs     gpu.Count
	Source   string // the peer that it is fetching from
}

func (c *Cluster) status(n *node) Status {
	s := Status{Node: n.Node, Image: n.Good.ImageName, Cause: n.cause(c.Now())}
	s.State, s.Detail = n.judge(c.started, c.Now())
	if n.Adopted {
		s.Image = "(own)" // no image can be named so
	}
	if n.link != nil {
		s.Warnings, s.Users, s.Missing, s.GPUs = n.report.Warnings, n.report.Users, n.report.Missing, n.report.GPUs
		s.Image, s.Source = cmp.Or(n.report.Running.ImageName, s.Image), n.relay.source
	}
	if image, known := c.images[n.Good.ImageName]; known && !n.OrderOpen() && c.kernelArgs(n.Node, image) != n.Good.KernelArgs {
		s.Warnings = append(slices.Clip(s.Warnings), "its kernel arguments are not those of the config until it is reimaged")
	}
	return s
}

// Nodes returns every node, in natural order.
func (c *Cluster) Nodes() []Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statuses(c.sorted())
}

// Select returns the nodes that expr names, in natural order.
func (c *Cluster) Select(expr string) ([]Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	selected, err := c.selectNodes(expr)
	return c.statuses(selected), err
}

func (c *Cluster) statuses(nodes []*node) (statuses []Status) {
	for _, n := range nodes {
		statuses = append(statuses, c.status(n))
	}
	return statuses
}

func (c *Cluster) selectNodes(expr string) ([]*node, error) {
	known := map[string][]string{}
	for name, n := range c.nodes {
		known[name] = n.Tags
	}
	names, err := nodeset.Select(expr, known)
	var selected []*node
	for _, name := range names {
		selected = append(selected, c.nodes[name])
	}
	return selected, err
}
