package cluster

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/uuid"

	"bastionctl/internal/wire"
)

// Applicant is a machine that has no key pinned, and so is known only by its claims.
type Applicant struct {
	From netip.AddrPort
	Node uuid.UUID // tells it from a removed node that still runs at the address
}

// enrolling returns the applicant's node if it may enrol: trust on first
// use, and only between the admin's order and the first key.
func (c *Cluster) enrolling(a Applicant) (*node, error) {
	n := c.find(func(n Node) bool { return n.IP == a.From.Addr() && n.ID == a.Node })
	switch {
	case n == nil:
		return nil, errors.New("this machine is not a node of the cluster")
	case a.From.Port() >= 1024:
		return nil, errors.New("only root on a node may enrol it")
	}
	switch n.trail, n.wakes = (trail{}), 0; { // its init runs
	case n.Key != nil:
		c.lostKey(n)
		return nil, fmt.Errorf("%s has a key already: if its disk was replaced, bastionctl reimage %[1]s --new-key", n.Name)
	case !n.OrderOpen():
		return nil, fmt.Errorf("%s has no order: bastionctl reimage %[1]s", n.Name)
	}
	return n, nil
}

// lostKey shows the admin a hint. It changes nothing, since the caller has proven nothing.
func (c *Cluster) lostKey(n *node) {
	c.sign(n, "refused", fmt.Sprintf("it started without its key: if its disk was replaced, bastionctl reimage %s --new-key", n.Name))
}

// Apply gives a node with no key its order, or takes its word that it cannot carry it out.
func (c *Cluster) Apply(a Applicant, report wire.Report) (wire.Order, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.enrolling(a)
	if err != nil {
		return wire.Order{}, err
	}
	c.tellLog(n, clean(report).Log)
	c.sign(n, "enrolling", "preparing its disk")
	return n.Order, c.settle(n, wire.Report{Failure: clean(report).Failure})
}

// Enrol binds a key to the applicant's node.
func (c *Cluster) Enrol(a Applicant, key ed25519.PublicKey) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.enrolling(a)
	if err != nil {
		return err
	}
	if key == nil || c.find(func(n Node) bool { return n.Holds(key) }) != nil {
		return errors.New("a node must enrol with a key of its own")
	}
	record := n.Node
	record.Key = key
	return c.commit(change{nodes: []Node{record}, events: []Event{c.event(n.Name, "enrolled", "its key is pinned from now on")}})
}
