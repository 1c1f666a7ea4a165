package cluster

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"bastionctl/internal/wire"
)

// Reimage is the admin's request for orders.
type Reimage struct {
	Nodes  string `json:"nodes"`
	Image  string `json:"image"`
	Disk   string `json:"disk"`
	Wipe   bool   `json:"wipe"`
	NewKey bool   `json:"new_key"`
	DryRun bool   `json:"dry_run"`
}

// Order gives each node a new order, which replaces any open one, and returns
// the nodes as they then are.
func (c *Cluster) Order(request Reimage) ([]Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	selected, err := c.selectNodes(request.Nodes)
	if err != nil {
		return nil, err
	}
	if request.Disk != "" && len(selected) > 1 {
		return nil, errors.New("--disk names one disk, so give one node")
	}
	numbered := c.meta
	numbered.LastOrder++
	ch := change{meta: &numbered}
	var ordered []Status
	for _, n := range selected {
		status := c.status(n)
		if status.Node, err = c.withOrder(n.Node, numbered.LastOrder, request); err != nil {
			return nil, err
		}
		ordered, ch.nodes = append(ordered, status), append(ch.nodes, status.Node)
		ch.events = append(ch.events, c.event(n.Name, "ordered", "reimage %d, with %s", status.Order.Number, status.Order.ImageName))
	}
	if request.DryRun {
		return ordered, nil
	}
	if err := c.commit(ch); err != nil {
		return nil, err
	}
	for _, n := range selected {
		n.wakes, n.nextWake = 0, time.Time{}
		if request.NewKey {
			n.unlink()
		}
		c.tellState(n)
	}
	return ordered, nil
}

func (c *Cluster) withOrder(n Node, number int, request Reimage) (Node, error) {
	image, err := c.imageFor(n, request.Image)
	n.Order = wire.Order{Number: number, Image: image.ID, ImageName: image.Name, Disk: request.Disk, Wipe: request.Wipe}
	n.Failure = ""
	if request.NewKey {
		n.Key, n.HostKey = nil, nil
	}
	return n, err
}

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

// settle closes the node's order if a report shows how it ended.
func (c *Cluster) settle(n *node, report wire.Report) error {
	record := n.Node
	var event Event
	switch running := report.Running; {
	case report.Proven && n.OrderOpen() && running == n.Order:
		record.Good = n.Order
		event = c.event(n.Name, "reimaged", "reimage %d is done: it runs %s", running.Number, running.ImageName)
	case report.Proven && running.Number > n.Good.Number && running.Number < n.Order.Number:
		record.Good = running // an order that was replaced too late to stop it
		event = c.event(n.Name, "reimaged", "it runs %s, from reimage %d", running.ImageName, running.Number)
	case n.OrderOpen() && report.Failure.Order == n.Order.Number:
		record.Failure = fmt.Sprintf("reimage with %s failed: %s", n.Order.ImageName, report.Failure.Reason)
		event = c.event(n.Name, "failed", "%s", record.Failure)
	default:
		return nil
	}
	return c.commit(change{nodes: []Node{record}, events: []Event{event}})
}
