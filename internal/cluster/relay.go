package cluster

import (
	"crypto/ed25519"
	"reflect"
	"slices"

	"bastionctl/images"
	"bastionctl/images/chain"
	"bastionctl/internal/wire"
)

// need is the same for nodes that lack the same pieces and fetch them at the same pace.
type need struct {
	have, want images.Hash
	background bool
}

// relay is a node's place in a chain.
type relay struct {
	need   need // zero if it is in none
	source string
	serves []string
	waits  bool
}

func (n *node) wantsPieces() bool {
	return n.link != nil && !n.Adopted && n.OrderOpen() && !n.prepared() && n.report.Stage != wire.Restarting
}

func (n *node) sighting() chain.Sighting {
	fetch, image := n.report.Fetch, n.relay.need.want
	s := chain.Sighting{Begun: fetch.Order == n.Order.Number && fetch.Progress.Total > 0}
	if s.Begun {
		s.Received, s.Missing = fetch.Progress.Received, fetch.Progress.Missing
	}
	s.Done = n.report.Running.Image == image && !n.wantsPieces() || n.Order.Image == image && n.prepared() && fetch.Error == ""
	s.Away = n.link == nil || n.report.Stage == wire.Restarting || !s.Done && !n.wantsPieces()
	return s
}

// route tells each node whom to fetch from and whom to serve. A node that has
// finished stays in its chain for as long as others are fetching there.
func (c *Cluster) route() {
	nodes := c.sorted()
	for _, n := range nodes {
		if n.wantsPieces() {
			n.relay.need = need{n.Good.Image, n.Order.Image, n.report.Stage != wire.Preparing}
			if c.chains[n.relay.need] == nil {
				c.chains[n.relay.need] = new(chain.Chain)
			}
		}
		if line := c.chains[n.relay.need]; line != nil {
			line.See(n.Name, n.sighting())
		}
	}
	sources, serves := map[string]string{}, map[string][]string{}
	for key, line := range c.chains {
		line.Retain(func(name string) bool { return c.nodes[name] != nil && c.nodes[name].relay.need == key })
		if line.Judge(c.Now()); !line.Active() {
			delete(c.chains, key)
		}
		for to, from := range line.Sources() {
			sources[to], serves[from] = from, append(serves[from], to)
		}
	}
	for _, n := range nodes {
		line := c.chains[n.relay.need]
		if line == nil {
			n.relay.need = need{}
		}
		next := relay{n.relay.need, sources[n.Name], slices.Sorted(slices.Values(serves[n.Name])), line != nil && line.Waits(n.Name)}
		if n.link != nil && !reflect.DeepEqual(next, n.relay) {
			n.link.nudge()
		}
		n.relay = next
	}
}

func (c *Cluster) peers(n *node) (source wire.Host, serves []ed25519.PublicKey) {
	if n.wantsPieces() && c.chains[n.relay.need] == nil {
		c.route() // so that it does not start on the bastion, only to be moved
	}
	if peer := c.nodes[n.relay.source]; peer != nil {
		source = wire.Host{Name: peer.Name, IP: peer.IP, Key: peer.Key}
	}
	for _, name := range n.relay.serves {
		if peer := c.nodes[name]; peer != nil {
			serves = append(serves, peer.Key)
		}
	}
	return source, serves
}

// hear takes a node's word against the peer that it was told to follow, and no other.
func (c *Cluster) hear(n *node, complaint wire.Complaint) {
	if line := c.chains[n.relay.need]; line != nil && complaint.Peer == n.relay.source && line.Shun(complaint.Peer) {
		c.tell(complaint.Peer, "relay", "%s takes the image from elsewhere: %s", n.Name, complaint.Reason)
	}
}

// Running reports whether the node that holds key is past init, and so fetches in the background.
func (c *Cluster) Running(key ed25519.PublicKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.find(func(n Node) bool { return n.Holds(key) })
	return n != nil && n.report.Stage != wire.Preparing
}
