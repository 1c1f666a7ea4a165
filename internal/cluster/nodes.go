package cluster

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

const maxNodes = 4096

var nodeName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// AddNode makes a machine known. It is not touched until it is given an order.
// Without an address, it gets the first free one.
func (c *Cluster) AddNode(name, mac string, ip netip.Addr) (Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mac, err := parseMAC(mac)
	if err != nil {
		return Status{}, err
	}
	if old := c.nodes[name]; old != nil && slices.Contains(old.MACs, mac) && (!ip.IsValid() || ip == old.IP) {
		return c.status(old), nil
	}
	if !ip.IsValid() {
		if ip, err = c.freeAddress(mac); err != nil {
			return Status{}, err
		}
	}
	// A machine that is added again gets the id it had, and so still knows its disk.
	record := Node{Name: name, ID: uuid.NewSHA1(c.ID, []byte(mac)), MACs: []string{mac}, IP: ip}
	if err := c.checkNew(record); err != nil {
		return Status{}, err
	}
	if err := c.commit(change{nodes: []Node{record}, events: []Event{c.event(name, "added", "%s at %s", mac, ip)}}); err != nil {
		return Status{}, err
	}
	return c.status(c.nodes[name]), nil
}

func (c *Cluster) checkNew(record Node) error {
	switch {
	case !nodeName.MatchString(record.Name):
		return fmt.Errorf("%q is not a host name: use lower-case letters, digits and hyphens, as in gpu01", record.Name)
	case slices.Contains([]string{"all", "bastion", "localhost"}, record.Name):
		return fmt.Errorf("the name %q is reserved: choose another", record.Name)
	case len(c.nodes) >= maxNodes:
		return fmt.Errorf("a cluster may have at most %d nodes", maxNodes)
	}
	for _, n := range c.nodes {
		if slices.Contains(n.Tags, record.Name) {
			return fmt.Errorf("%s is a tag, so USER+%[1]s could mean either: choose another name", record.Name)
		}
		if n.Name == record.Name || n.IP == record.IP || slices.Contains(n.MACs, record.MACs[0]) {
			return fmt.Errorf("the node %s has that name, MAC or address already (%s, %s): to replace it, bastionctl node remove %[1]s", n.Name, n.MACs[0], n.IP)
		}
	}
	return c.checkAddress(record.IP)
}

func parseMAC(text string) (string, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 {
		return "", fmt.Errorf("%q is not a MAC address, such as 3c:ec:ef:12:34:56", text)
	}
	if mac[0]&1 != 0 || [6]byte(mac) == [6]byte{} {
		return "", fmt.Errorf("%s cannot be the address of one network card: check it for a typing error", mac)
	}
	return mac.String(), nil
}

func (c *Cluster) checkAddress(ip netip.Addr) error {
	switch network := c.Network.Masked(); {
	case !network.Contains(ip):
		return fmt.Errorf("%s is outside the cluster's network, %s", ip, network)
	case ip == c.Network.Addr():
		return fmt.Errorf("%s is the bastion's own address", ip)
	case ip == network.Addr() || !network.Contains(ip.Next()):
		return fmt.Errorf("%s is the network or broadcast address of %s", ip, network)
	}
	return nil
}

// reservedAddresses at the start of the network are where switches and the like sit.
const reservedAddresses = 10

// freeAddress prefers the address that the machine had, then one that nothing has had.
func (c *Cluster) freeAddress(mac string) (netip.Addr, error) {
	taken := map[netip.Addr]bool{}
	for _, n := range c.nodes {
		taken[n.IP] = true
	}
	for ip, owner := range c.meta.Retired {
		if owner == mac && !taken[ip] && c.checkAddress(ip) == nil {
			return ip, nil
		}
	}
	var lastResort netip.Addr
	for i, ip := 0, c.Network.Masked().Addr(); c.Network.Contains(ip); i, ip = i+1, ip.Next() {
		if taken[ip] || c.checkAddress(ip) != nil {
			continue
		} else if i > reservedAddresses && c.meta.Retired[ip] == "" {
			return ip, nil
		}
		lastResort = ip
	}
	if !lastResort.IsValid() {
		return lastResort, fmt.Errorf("the cluster's network, %s, has no free address", c.Network.Masked())
	}
	return lastResort, nil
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
