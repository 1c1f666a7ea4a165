package cluster

import (
	"cmp"
	"net/netip"
	"slices"
)

// index finds nodes for the servers that look one up for every packet.
type index struct {
	macs map[string]*node
	ips  map[netip.Addr]*node
}

func (c *Cluster) reindex() {
	c.index = index{map[string]*node{}, map[netip.Addr]*node{}}
	for _, n := range c.nodes {
		c.index.ips[n.IP] = n
		for _, mac := range n.MACs {
			c.index.macs[mac] = n
			// Its lease stands, but once removed or replaced it is not to be offered for naming again.
			if s := c.strangers.byMAC[mac]; s != nil && s.Firmware != "" {
				s.Firmware, c.strangers.changed[mac] = "", true
			}
		}
	}
}

// ByMAC returns the node that has a MAC, spelt as net.HardwareAddr does.
func (c *Cluster) ByMAC(mac string) (Node, bool) {
	return c.lookUp(func() *node { return c.index.macs[mac] })
}

// ByIP returns the node that has an address.
func (c *Cluster) ByIP(ip netip.Addr) (Node, bool) {
	return c.lookUp(func() *node { return c.index.ips[ip] })
}

// ByName returns the node that has a name.
func (c *Cluster) ByName(name string) (Node, bool) {
	return c.lookUp(func() *node { return c.nodes[name] })
}

// Find returns the node that matches.
func (c *Cluster) Find(match func(Node) bool) (Node, bool) {
	return c.lookUp(func() *node { return c.find(match) })
}

func (c *Cluster) lookUp(find func() *node) (Node, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := find(); n != nil {
		return n.Node, true
	}
	return Node{}, false
}

func (c *Cluster) find(match func(Node) bool) *node {
	for _, n := range c.nodes {
		if match(n.Node) {
			return n
		}
	}
	return nil
}

// BootMAC returns that of the card through which a node last asked to boot.
func (c *Cluster) BootMAC(n Node) (mac string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := c.nodes[n.Name]; now != nil && slices.Contains(n.MACs, now.bootMAC) {
		mac = now.bootMAC
	}
	return cmp.Or(mac, n.MACs[0])
}
