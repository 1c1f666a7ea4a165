package cluster

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Replace gives a node other MACs. It keeps its id and key, so that its disk works in the new machine.
func (c *Cluster) Replace(name string, macs []string) (Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	macs, err := c.newPlan().claimMACs(Entry{Name: name, MACs: macs})
	if err != nil {
		return Status{}, err
	}
	changed, err := c.edit(name, func(n *Node) (Event, error) {
		if seen := c.nodes[n.Name]; (seen.link != nil || seen.rescue.alive(c.Now())) && !slices.Equal(n.MACs, macs) {
			return Event{}, fmt.Errorf("%s is running: switch it off first, or two machines would share its address", n.Name)
		}
		event := c.event(n.Name, "replaced", "%s in place of %s", strings.Join(macs, ", "), strings.Join(n.MACs, ", "))
		n.MACs, n.Devices = macs, nil
		return event, nil
	})
	if err != nil {
		return Status{}, err
	}
	n := c.nodes[changed[0].Name]
	n.trail, n.wakes, n.nextWake = trail{}, 0, time.Time{}
	return changed[0], nil
}

// RemoveNodes forgets nodes and their keys. Their disks stay as they are.
func (c *Cluster) RemoveNodes(expr string) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	selected, err := c.selectNodes(expr)
	if err != nil {
		return nil, err
	}
	next := c.meta
	next.Retired = map[netip.Addr]string{}
	maps.Copy(next.Retired, c.meta.Retired)
	ch := change{meta: &next}
	c.abandon(selected, &ch)
	for _, n := range selected {
		next.Retired[n.IP] = n.MACs[0]
		ch.removed = append(ch.removed, n.Name)
		ch.events = append(ch.events, c.event(n.Name, "removed", "no longer part of the cluster"))
	}
	if err := c.commit(ch); err != nil {
		return nil, err
	}
	for _, n := range selected {
		n.unlink()
	}
	return ch.removed, nil
}
