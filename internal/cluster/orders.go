package cluster

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"bastionctl/images/cmdline"
	"bastionctl/internal/wire"
)

// Reimage is the admin's request for orders.
type Reimage struct {
	Nodes, Image, Disk string
	Wipe, NewKey       bool
	Rolling            bool
	Batch              int // by default a quarter of the nodes
	WhenIdle           bool
	FewerGPUs          bool
	Kexec              *bool // replaces what is remembered of the nodes
	Trial              time.Duration
	DryRun             bool
}

func (r Reimage) check(nodes int) error {
	switch {
	case r.Disk != "" && nodes > 1:
		return errors.New("--disk names one disk, so give one node")
	case r.Batch < 0 || r.Batch > 0 && !r.Rolling:
		return errors.New("--batch takes a number of nodes, and needs --rolling")
	case r.Trial != 0 && (r.Trial < time.Second || r.Trial > 24*time.Hour):
		return errors.New("--trial takes a time from 1s to 24h")
	}
	return nil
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
	if err := request.check(len(selected)); err != nil {
		return nil, err
	}
	if request.Rolling && request.Batch == 0 {
		request.Batch = max(len(selected)/4, 1)
	}
	numbered := c.meta
	numbered.LastOrder++
	ch := change{meta: &numbered}
	c.abandon(selected, &ch)
	var ordered []Status
	for _, n := range selected {
		if n.Rescue != "" && (len(selected) > 1 || request.WhenIdle) {
			return nil, fmt.Errorf("%s is in rescue, so nothing was changed: leave it out, or bastionctl node rescue %[1]s --end", n.Name)
		}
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
		if n.wakes, n.nextWake, n.trail = 0, (time.Time{}), (trail{}); n.Good.Number == 0 {
			n.sign, n.signTime = "", time.Time{} // it had nothing to boot
		}
		if request.NewKey {
			n.unlink()
		}
		c.tellState(n)
	}
	return ordered, nil
}

func (c *Cluster) withOrder(n Node, number int, request Reimage) (Node, error) {
	image, err := c.imageFor(n, request.Image)
	if request.Kexec != nil {
		n.NoKexec = !*request.Kexec
	}
	n.Order = wire.Order{
		Number: number, Image: image.ID, ImageName: image.Name, Disk: request.Disk, Wipe: request.Wipe, KernelArgs: c.kernelArgs(n, image),
		WhenIdle: request.WhenIdle, NoKexec: n.NoKexec, FewerGPUs: request.FewerGPUs, Trial: request.Trial,
	}
	if n.Adopted && request.Disk == "" {
		return n, fmt.Errorf("%s runs a system of its own, so nothing was changed: leave it out, as in 'all,!%[1]s', "+
			"or name the disk to overwrite: bastionctl reimage %[1]s --disk SERIAL", n.Name)
	}
	if request.NewKey {
		n.Key, n.HostKey = nil, nil
	}
	n.Failure, n.Turn, n.Netboot, n.Rescue = "", Turn{Batch: request.Batch}, false, ""
	return n, errors.Join(err, cmdline.Check(n.Order.KernelArgs))
}

func (c *Cluster) kernelArgs(n Node, image Image) string {
	return cmdline.Join(image.KernelArgs, c.KernelArgs(n.Name, n.Tags))
}

// settle closes the node's order if a report shows how it ended.
func (c *Cluster) settle(n *node, report wire.Report) error {
	record := n.Node
	var events []Event
	tell := func(kind, format string, args ...any) {
		events = append(events, c.event(n.Name, kind, format, args...))
	}
	failure := fmt.Sprintf("reimage with %s failed: %s", n.Order.ImageName, strings.ReplaceAll(report.Failure.Reason, "reimage NODE ", "reimage "+n.Name+" "))
	passed := report.Proven && report.Running.Number == n.Order.Number || report.Good == n.Order.Number
	switch running := report.Running; {
	case n.Good.Number == n.Order.Number:
		return nil
	case passed:
		record.Good, record.Failure, record.Turn.Cancelled = n.Order, "", false // even if it was given up for lost
		tell("reimaged", "reimage %d is done: it runs %s", n.Order.Number, n.Order.ImageName)
	case report.Proven && running.Number > n.Good.Number && running.Number < n.Order.Number:
		record.Good = running // an order that was replaced too late to stop it
		tell("reimaged", "it runs %s, from reimage %d", running.ImageName, running.Number)
	case report.Failure.Order == n.Order.Number && !n.Turn.Cancelled && n.Failure != failure: // it says more than silence did
		record.Failure = failure
		tell("failed", "%s", record.Failure)
	default:
		return nil
	}
	if record.Good != n.Good && report.KexecFailed {
		record.NoKexec = true
		tell("kexec", "it failed after kexec and works after a boot through its firmware, which reimages use from now on: reimage --kexec undoes that")
	}
	return c.commit(change{nodes: []Node{record}, events: events})
}

// NetbootSent ends the one boot for which the network serves an order's own kernel.
func (c *Cluster) NetbootSent(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || !n.Netboot || n.link != nil && n.report.Stage == wire.Running { // a user may ask for boot files too
		return nil
	}
	record := n.Node
	record.Netboot = false
	return c.commit(change{nodes: []Node{record}})
}
