package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"bastionctl/internal/macaddr"
	"bastionctl/internal/wire"
)

// inspection is the admin's request that a stranger boot, once, to list its parts.
type inspection struct {
	image string
	until time.Time
}

// Inspect asks strangers for their inventories, and returns their MACs as it spells them.
func (c *Cluster) Inspect(macs []string, imageName string) (asked []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	image, err := c.imageFor(Node{Name: "the machine"}, imageName)
	if !c.Pool.Last.IsValid() {
		err = errors.Join(err, errors.New("there is no address to lend: set network.pool"))
	}
	for _, text := range macs {
		mac, macErr := macaddr.Parse(text)
		if macErr == nil && (c.strangers.byMAC[mac] == nil || c.index.macs[mac] != nil) {
			macErr = fmt.Errorf("%s is not listed by `bastionctl node discover`", mac)
		}
		asked, err = append(asked, mac), errors.Join(err, macErr)
	}
	if err != nil {
		return nil, err
	}
	for _, mac := range asked {
		s := c.strangers.byMAC[mac]
		s.Parts, s.inspection, c.strangers.changed[mac] = nil, inspection{image.Name, c.Now().Add(postTime)}, true
	}
	return asked, nil
}

// Inspected returns the borrower of an address if it is to boot, and the image whose kernel it gets.
func (c *Cluster) Inspected(ip netip.Addr) (mac string, image Image, due bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.inspected(ip); s != nil {
		image, due = c.images[s.inspection.image]
		return s.MAC, image, due
	}
	return "", image, false
}

func (c *Cluster) inspected(ip netip.Addr) *Stranger {
	if s := c.borrower(ip); s != nil && c.Now().Before(s.inspection.until) {
		return s
	}
	return nil
}

// TakeInventory ends an inspection.
func (c *Cluster) TakeInventory(a Applicant, parts []wire.Part) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.inspected(a.From.Addr())
	if s == nil || !a.isRoot() {
		return errors.New("no inventory is wanted of this machine")
	}
	for _, part := range parts[:min(len(parts), wire.MaxParts)] {
		s.Parts = append(s.Parts, wire.Part{Kind: plain(part.Kind), Text: plain(part.Text)})
	}
	s.inspection, c.strangers.changed[s.MAC] = inspection{}, true
	return nil
}
