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

	Adopted bool // it is the agent on a system of the machine's own, and not init
}

func (a Applicant) isRoot() bool { return a.From.Port() < 1024 }

func (c *Cluster) applicant(a Applicant) (*node, error) {
	switch n := c.index.ips[a.From.Addr()]; {
	case n == nil || n.ID != a.Node:
		return nil, errors.New("this machine is not a node of the cluster")
	case !a.isRoot():
		return nil, errors.New("only root on a node may enrol it")
	default:
		return n, nil
	}
}

// enrolling returns the applicant's node if it may enrol: trust on first
// use, and only between the admin's order and the first key.
func (c *Cluster) enrolling(a Applicant) (*node, error) {
	n, err := c.applicant(a)
	if err != nil {
		return nil, err
	}
	// An adopted node stays so until init has taken its disk, so an order that fails costs it nothing.
	converting := n.Adopted && !a.Adopted && n.OrderOpen() && n.link == nil
	if a.Adopted != n.Adopted && !converting {
		return nil, fmt.Errorf("%s is to run another system than this one", n.Name)
	}
	switch n.trail, n.wakes = (trail{}), 0; { // its init runs
	case n.Key != nil && !converting:
		c.lostKey(n)
		return nil, fmt.Errorf("%s has a key already: if its disk was replaced, bastionctl reimage %[1]s --new-key", n.Name)
	case !n.OrderOpen() && !n.Adopted:
		return nil, fmt.Errorf("%s has no order: bastionctl reimage %[1]s", n.Name)
	}
	return n, nil
}

// lostKey shows the admin a hint. It changes nothing, since the caller has proven nothing.
func (c *Cluster) lostKey(n *node) {
	c.sign(n, "refused", fmt.Sprintf("it started without its key: if its disk was replaced, bastionctl reimage %s --new-key", n.Name))
}

// Apply gives a node with no key its order, or takes its word that it cannot carry it out.
// The zero order has it restart, into a rescue or back into its own system.
func (c *Cluster) Apply(a Applicant, report wire.Report) (wire.Order, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, err := c.applicant(a); err != nil || n.Rescue != "" || n.Adopted && !n.OrderOpen() {
		return wire.Order{}, err
	}
	n, err := c.enrolling(a)
	if err != nil {
		return wire.Order{}, err
	}
	report = clean(report)
	c.tellLog(n, report.Log)
	c.sign(n, "enrolling", "preparing its disk")
	return n.Order, c.settle(n, wire.Report{Failure: report.Failure})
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
	record.Key, record.Adopted = key, a.Adopted
	return c.commit(change{nodes: []Node{record}, events: []Event{c.event(n.Name, "enrolled", "its key is pinned from now on")}})
}

// Adopt lets the agent enrol that the admin is about to add to a node's own system.
func (c *Cluster) Adopt(expr string, dryRun bool) ([]Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	selected, err := c.selectNodes(expr)
	for _, n := range selected {
		if n.Good.Number > 0 || n.OrderOpen() {
			err = errors.Join(err, fmt.Errorf("%s has an image or an order for one, so there is nothing to adopt", n.Name))
		}
	}
	if err != nil || dryRun {
		return c.statuses(selected), err
	}
	return c.edit(expr, func(n *Node) (Event, error) {
		if !n.Adopted || c.Now().Sub(c.nodes[n.Name].heard) > wire.Silence {
			n.Key, n.HostKey = nil, nil // its system may have been installed anew
		}
		n.Adopted, n.Order, n.Failure, n.Turn, n.Rescue = true, wire.Order{}, "", Turn{}, ""
		return c.event(n.Name, "adopted", "it keeps its own system"), nil
	})
}
