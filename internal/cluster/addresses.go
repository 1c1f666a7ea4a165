package cluster

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// reservedAddresses at the start of the network are where switches and the like sit.
const reservedAddresses = 10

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

// parseAddress also takes one with its network's length.
func (c *Cluster) parseAddress(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if prefix, prefixErr := netip.ParsePrefix(text); prefixErr == nil {
		ip, err = prefix.Addr(), nil
	}
	switch {
	case err != nil && strings.Contains(err.Error(), "leading zero"):
		return ip, fmt.Errorf("the address %.60q has a leading zero, which some programs read as octal: remove it", text)
	case err != nil:
		return ip, fmt.Errorf("%.60q is not an address, such as %s", text, c.Network.Addr().Next())
	}
	return ip, c.checkAddress(ip)
}

// nodeAddresses yields the addresses that a node may be given, best first: last
// come those that another machine may still have, and the reserved ones.
func (c *Cluster) nodeAddresses() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		var lastResorts []netip.Addr
		for i, ip := 0, c.Network.Masked().Addr(); c.Network.Contains(ip); i, ip = i+1, ip.Next() {
			switch {
			case c.checkAddress(ip) != nil || c.index.ips[ip] != nil || c.borrower(ip) != nil:
			case i <= reservedAddresses || c.meta.Retired[ip] != "" || c.Now().Before(c.strangers.avoided[ip]):
				lastResorts = append(lastResorts, ip)
			case !yield(ip):
				return
			}
		}
		slices.Reverse(lastResorts)
		slices.Values(lastResorts)(yield)
	}
}
