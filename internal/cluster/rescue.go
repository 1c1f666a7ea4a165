package cluster

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"bastionctl/internal/wire"
)

// rescue is what has been heard from a node that runs in RAM.
type rescue struct {
	wire.RescueReport
	key   ed25519.PublicKey
	heard time.Time
	after wire.Boot // that the node was in when the admin asked
}

func (r rescue) alive(now time.Time) bool { return now.Sub(r.heard) < wire.Silence }

// StartRescue has the network boot a node into an image in RAM, until EndRescue or an order.
func (c *Cluster) StartRescue(name, imageName string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.edit(name, func(n *Node) (Event, error) {
		if n.OrderOpen() {
			return Event{}, fmt.Errorf("%s is being reimaged: wait for that, or bastionctl rollout cancel %[1]s", n.Name)
		}
		image, err := c.imageFor(*n, imageName)
		seen := &c.nodes[n.Name].observed
		n.Rescue, seen.nextWake, seen.rescue, seen.trail = image.Name, time.Time{}, rescue{after: seen.report.Boot}, trail{}
		return c.event(n.Name, "rescue", "its next boot from the network runs %s in RAM", image.Name), err
	})
	return err
}

// EndRescue lets a node start as usual. One that runs in RAM restarts.
func (c *Cluster) EndRescue(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.endRescue(name, "ended by the admin")
}

func (c *Cluster) endRescue(name, why string) error {
	_, err := c.edit(name, func(n *Node) (Event, error) {
		if n.Rescue == "" {
			return Event{}, fmt.Errorf("%s is not in rescue", n.Name)
		}
		n.Rescue = ""
		return c.event(n.Name, "rescue", "%s", why), nil
	})
	return err
}

// noteMissedRescue keeps a later boot from the network from being a surprise.
func (c *Cluster) noteMissedRescue(n *node) error {
	if n.Rescue == "" || n.report.Boot == n.rescue.after {
		return nil
	}
	return c.endRescue(n.Name, "given up, since it has started as usual")
}

// HearRescue takes a heartbeat, and returns what the node is to run. As at
// enrolment, the first key is trusted. Another may follow once that is silent.
func (c *Cluster) HearRescue(a Applicant, key ed25519.PublicKey, report wire.RescueReport) (wire.Rescue, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.applicant(a)
	switch {
	case err != nil || n.Rescue == "":
		return wire.Rescue{}, err
	case key == nil || n.link != nil || n.rescue.alive(c.Now()) && !n.rescue.key.Equal(key):
		return wire.Rescue{}, errors.New("another system answers for this node")
	}
	if report.Detail = plain(report.Detail); len(report.HostKey) != ed25519.PublicKeySize {
		report.HostKey = nil
	}
	n.rescue, n.trail, n.wakes, n.signTime = rescue{RescueReport: report, key: key, heard: c.Now()}, trail{}, 0, time.Time{}
	return wire.Rescue{Name: n.Name, Image: c.images[n.Rescue].ID, Now: c.Now()}, nil
}

// RescueKeys returns, for a node that runs in RAM, the key that it calls with, and that of its sshd once it has one.
func (c *Cluster) RescueKeys(name string) (key, hostKey ed25519.PublicKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[name]; n != nil && n.Rescue != "" && n.rescue.alive(c.Now()) {
		return n.rescue.key, n.rescue.HostKey
	}
	return nil, nil
}
