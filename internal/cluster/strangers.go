package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

const (
	maxStrangers  = 4096
	toldStrangers = 256 // a flood must not crowd the events
	maxClaim      = 80  // bytes of anything that a stranger says

	offerTime = time.Minute
	avoidTime = time.Hour
	// leaseSlack is added on the record, so that a client that asks again and again costs one write a minute.
	leaseSlack = time.Minute
)

// Stranger is a machine that has asked for an address and is no node.
type Stranger struct {
	MAC      string    `json:"mac"`
	Firmware string    `json:"firmware,omitempty"` // if it has tried to boot
	Class    string    `json:"class,omitempty"`
	HostName string    `json:"host_name,omitempty"`
	Port     string    `json:"port,omitempty"`
	First    time.Time `json:"first"` // that it tried to boot, or else asked at all
	Last     time.Time `json:"last"`

	IP     netip.Addr `json:"ip,omitzero"` // that it has, or had last
	Leased time.Time  `json:"leased_until,omitzero"`

	Parts []wire.Part `json:"parts,omitempty"`

	offered    time.Time // until when IP is set aside
	inspection inspection
}

func (s *Stranger) holds(now time.Time) bool { return now.Before(s.Leased) || now.Before(s.offered) }

// strangers implements pxe.Pool, with the methods of Cluster below.
type strangers struct {
	byMAC   map[string]*Stranger
	byIP    map[netip.Addr]*Stranger
	avoided map[netip.Addr]time.Time
	changed map[string]bool // since the last commit
}

func newStrangers(stored []Stranger) strangers {
	all := strangers{map[string]*Stranger{}, map[netip.Addr]*Stranger{}, map[netip.Addr]time.Time{}, map[string]bool{}}
	for _, s := range stored {
		if all.byMAC[s.MAC] = &s; s.IP.IsValid() {
			all.byIP[s.IP] = &s
		}
	}
	return all
}

// unsaved returns the records that have changed, with nil for those that are gone.
func (all strangers) unsaved() map[string]*Stranger {
	records := map[string]*Stranger{}
	for mac := range all.changed {
		records[mac] = all.byMAC[mac]
	}
	return records
}

func (all strangers) takeAddress(s *Stranger) {
	if s != nil && s.IP.IsValid() {
		delete(all.byIP, s.IP)
		s.IP, s.Leased, s.offered, all.changed[s.MAC] = netip.Addr{}, time.Time{}, time.Time{}, true
	}
}

// borrower returns the stranger that may be using an address.
func (c *Cluster) borrower(ip netip.Addr) *Stranger {
	if s := c.strangers.byIP[ip]; s != nil && s.holds(c.Now()) {
		return s
	}
	return nil
}

func (c *Cluster) checkUnlent(ip netip.Addr, macs []string) error {
	if s := c.borrower(ip); s != nil && c.Now().Before(s.Leased) && !slices.Contains(macs, s.MAC) {
		return fmt.Errorf("%s is lent to %s: choose another, or keep it out of network.pool and wait until %s", ip, s.MAC, s.Leased.Format(time.TimeOnly))
	}
	return nil
}

func (c *Cluster) lendable(ip netip.Addr) bool {
	return c.Pool.Contains(ip) && c.index.ips[ip] == nil && c.meta.Retired[ip] == "" && !c.Now().Before(c.strangers.avoided[ip]) && c.checkAddress(ip) == nil
}

// Meet implements pxe.Pool.
func (c *Cluster) Meet(v pxe.Visitor, wish netip.Addr) (ip netip.Addr, leased bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.meet(v)
	if s == nil {
		return ip, false
	}
	if !c.lendable(s.IP) {
		c.strangers.takeAddress(s)
		if ip = c.spareAddress(wish); !ip.IsValid() {
			return ip, false
		}
		c.strangers.takeAddress(c.strangers.byIP[ip])
		s.IP, c.strangers.byIP[ip] = ip, s
	}
	s.offered = c.Now().Add(offerTime)
	return s.IP, c.Now().Before(s.Leased)
}

func (c *Cluster) meet(v pxe.Visitor) *Stranger {
	s := c.strangers.byMAC[v.MAC]
	if s == nil {
		if len(c.strangers.byMAC) >= maxStrangers && !c.forgetAStranger() {
			return nil
		}
		s = &Stranger{MAC: v.MAC, First: c.Now()}
		if c.strangers.byMAC[v.MAC] = s; len(c.strangers.byMAC) <= toldStrangers {
			c.tell("", "stranger", "%s asked for an address: see bastionctl node discover", v.MAC)
		}
	}
	if s.Firmware == "" && v.Firmware != "" {
		s.First = c.Now()
	}
	for field, claim := range map[*string]string{&s.Firmware: v.Firmware, &s.Class: v.Class, &s.HostName: v.HostName, &s.Port: v.Port} {
		*field = cmp.Or(plain(claim[:min(len(claim), maxClaim)]), *field)
	}
	s.Last, c.strangers.changed[s.MAC] = c.Now(), true
	return s
}

// forgetAStranger drops the one that has been silent longest, among those that hold no address.
func (c *Cluster) forgetAStranger() bool {
	var oldest *Stranger
	now := c.Now()
	for _, s := range c.strangers.byMAC {
		if !s.holds(now) && (oldest == nil || s.Last.Before(oldest.Last)) {
			oldest = s
		}
	}
	if oldest != nil {
		c.strangers.takeAddress(oldest)
		delete(c.strangers.byMAC, oldest.MAC)
		c.strangers.changed[oldest.MAC] = true
	}
	return oldest != nil
}

// spareAddress works down from the top, away from the nodes. It takes one that
// another machine has had only as a last resort, so that a BMC keeps its own.
func (c *Cluster) spareAddress(wish netip.Addr) (lastResort netip.Addr) {
	if c.lendable(wish) && c.strangers.byIP[wish] == nil {
		return wish
	}
	now := c.Now()
	for ip := c.Pool.Last; c.Pool.Contains(ip); ip = ip.Prev() {
		switch former := c.strangers.byIP[ip]; {
		case former != nil && former.holds(now) || !c.lendable(ip):
		case former == nil:
			return ip
		case !lastResort.IsValid() || former.Last.Before(c.strangers.byIP[lastResort].Last):
			lastResort = ip
		}
	}
	return lastResort
}

// Lease implements pxe.Pool.
func (c *Cluster) Lease(mac string, ip netip.Addr, duration time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.strangers.byMAC[mac]
	if s == nil || s.IP != ip || !ip.IsValid() {
		if c.Pool.Last.IsValid() && (!c.Network.Contains(ip) || c.index.ips[ip] != nil || c.borrower(ip) != nil) {
			return pxe.ErrNotYours
		}
		return pxe.ErrNoRecord
	} else if !c.lendable(ip) {
		return pxe.ErrNotYours
	}
	if s.Last = c.Now(); !s.Leased.Before(s.Last.Add(duration)) {
		return nil
	}
	before := s.Leased
	s.Leased, c.strangers.changed[mac] = s.Last.Add(duration+leaseSlack), true
	err := c.commit(change{})
	if err != nil {
		s.Leased = before
	}
	return err
}

// Release implements pxe.Pool.
func (c *Cluster) Release(mac string, ip netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.strangers.byIP[ip]; s != nil && s.MAC == mac {
		s.Leased, s.offered, c.strangers.changed[mac] = time.Time{}, time.Time{}, true
	}
}

// Avoid implements pxe.Pool.
func (c *Cluster) Avoid(mac string, ip netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.strangers.byIP[ip]; s != nil && s.MAC == mac {
		now := c.Now()
		maps.DeleteFunc(c.strangers.avoided, func(_ netip.Addr, until time.Time) bool { return now.After(until) })
		if c.strangers.takeAddress(s); len(c.strangers.avoided) < maxStrangers {
			c.strangers.avoided[ip] = now.Add(avoidTime)
		}
	}
}

// Strangers returns them in the order in which they came, each with an address only while that is leased.
func (c *Cluster) Strangers() (all []Stranger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for mac, s := range c.strangers.byMAC {
		if shown := *s; c.index.macs[mac] == nil {
			if !c.Now().Before(s.Leased) {
				shown.IP, shown.Leased = netip.Addr{}, time.Time{}
			}
			all = append(all, shown)
		}
	}
	slices.SortFunc(all, func(a, b Stranger) int { return cmp.Or(a.First.Compare(b.First), cmp.Compare(a.MAC, b.MAC)) })
	return all
}
