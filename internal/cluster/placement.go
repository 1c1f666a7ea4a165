package cluster

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// placementMemory covers the time until a node's reports show a new user.
const placementMemory = time.Minute

type placement struct {
	node string
	time time.Time
}

// Destination is where a login goes.
type Destination struct {
	Node    string
	IP      netip.Addr
	HostKey ed25519.PublicKey
}

// Place chooses a node for a login: the one named, or the user's own, or the
// one with the fewest users. Its errors are for the user to read.
func (c *Cluster) Place(uid int, named string) (Destination, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	choose := c.chooseAny
	if named != "" {
		choose = func(int) (*node, error) { return c.chooseNamed(named) }
	}
	n, err := choose(uid)
	if err != nil {
		return Destination{}, err
	}
	return Destination{Node: n.Name, IP: n.IP, HostKey: n.report.HostKey}, nil
}

func (c *Cluster) chooseNamed(name string) (*node, error) {
	n := c.nodes[name]
	if n == nil {
		return nil, fmt.Errorf("there is no node %q", name)
	}
	if state := c.status(n).State; !state.takesLogins() {
		return nil, fmt.Errorf("%s takes no logins now: it is %s", name, state)
	}
	return n, nil
}

func (c *Cluster) chooseAny(uid int) (*node, error) {
	now := c.Now()
	open := slices.DeleteFunc(c.sorted(), func(n *node) bool { return !c.status(n).State.takesLogins() })
	if len(open) == 0 {
		return nil, errors.New("no node is ready: try again in a few minutes, or tell your admin")
	}
	arriving := map[string]int{}
	for user, p := range c.placements {
		if n := c.nodes[p.node]; n == nil || now.Sub(p.time) > placementMemory {
			delete(c.placements, user)
		} else if !slices.Contains(n.report.Users, user) {
			arriving[p.node]++
		}
	}
	rank := func(n *node) int {
		switch {
		case c.placements[uid].node == n.Name:
			return -2
		case slices.Contains(n.report.Users, uid):
			return -1
		}
		return len(n.report.Users) + arriving[n.Name]
	}
	best := slices.MinFunc(open, func(a, b *node) int { return cmp.Compare(rank(a), rank(b)) })
	c.placements[uid] = placement{best.Name, now}
	return best, nil
}
