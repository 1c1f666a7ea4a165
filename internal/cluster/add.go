package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"bastionctl/internal/macaddr"
)

const (
	maxNodes = 4096
	maxMACs  = 8
)

var nodeName = regexp.MustCompile(`^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// Entry is a machine to add, as someone has written it.
type Entry struct {
	Place   string // in a file, if it is from one
	Name    string
	MACs    []string
	IP      string // or empty for the first that is free
	Tags    []string
	Problem string // that was found in reading it
}

// Effect is what an entry does to the cluster.
type Effect string

// An entry for a node that exists can add MACs and tags, and takes nothing away.
const (
	Added     Effect = "added"
	Extended  Effect = "extended"
	Unchanged Effect = "unchanged"
)

// Addition is a node after its entry.
type Addition struct {
	Status
	Effect Effect
}

// AddNodes makes all the machines known, or names every entry that is wrong and
// adds none. One with no address is given none of others. No machine is touched
// until it has an order.
func (c *Cluster) AddNodes(entries []Entry, others []string, dryRun bool) ([]Addition, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.newPlan()
	var problems []error
	for _, e := range entries {
		if err := p.add(e); err != nil {
			problems = append(problems, errors.New(plain(strings.TrimPrefix(e.Place+": "+err.Error(), ": "))))
		}
	}
	for _, ip := range others {
		p.owners[ip] = cmp.Or(p.owners[ip], owner{name: "another machine"})
	}
	if err := cmp.Or(errors.Join(problems...), p.complete()); err != nil {
		return nil, err
	}
	var ch change
	var additions []Addition
	for _, record := range p.records {
		a := Addition{Status{Node: *record, State: New}, Added}
		if old := c.nodes[record.Name]; old != nil {
			a.Status, a.Effect = c.status(old), Unchanged
			if a.Node = *record; !slices.Equal(old.MACs, record.MACs) || !slices.Equal(old.Tags, record.Tags) {
				a.Effect = Extended
			}
		}
		if additions = append(additions, a); a.Effect != Unchanged {
			ch.nodes = append(ch.nodes, *record)
			ch.events = append(ch.events, c.event(record.Name, string(a.Effect), "%s at %s", strings.Join(record.MACs, ", "), record.IP))
		}
	}
	if dryRun || ch.nodes == nil {
		return additions, nil
	}
	return additions, c.commit(ch)
}

// plan is the cluster as the entries so far would leave it.
type plan struct {
	*Cluster
	records []*Node
	planned map[string]*Node
	owners  map[string]owner // of each MAC and address
	tags    map[string]bool
}

type owner struct{ name, place string }

func (o owner) String() string {
	if o.place == "" {
		return "the node " + o.name
	}
	return fmt.Sprintf("%.64s (%s)", o.name, o.place)
}

func (c *Cluster) newPlan() *plan {
	p := &plan{Cluster: c, planned: map[string]*Node{}, owners: map[string]owner{}, tags: map[string]bool{}}
	for _, n := range c.nodes {
		for _, key := range append([]string{n.Name, n.IP.String()}, n.MACs...) {
			p.owners[key] = owner{name: n.Name}
		}
		for _, tag := range n.Tags {
			p.tags[tag] = true
		}
	}
	return p
}

// add notes what is sound in an entry even if the rest is not, so that one run finds every clash.
func (p *plan) add(e Entry) error {
	if e.Problem != "" {
		return errors.New(e.Problem)
	}
	macs, macErr := p.claimMACs(e)
	var ip netip.Addr
	var ipErr error
	if e.IP != "" {
		if ip, ipErr = p.parseAddress(e.IP); ipErr == nil {
			ipErr = cmp.Or(p.claim(e, "address", ip.String()), p.checkUnlent(ip, macs))
		}
	}
	if err := cmp.Or(p.checkName(e.Name), macErr, ipErr); err != nil {
		return err
	}
	record := p.planned[e.Name]
	if record == nil {
		if record = (&Node{Name: e.Name, MACs: macs, IP: ip}); p.nodes[e.Name] != nil {
			*record = p.nodes[e.Name].Node
		}
		p.records, p.planned[e.Name], p.owners[e.Name] = append(p.records, record), record, cmp.Or(p.owners[e.Name], owner{e.Name, e.Place})
	}
	return p.extend(record, macs, ip, e.Tags)
}

func (p *plan) claimMACs(e Entry) (macs []string, err error) {
	if len(e.MACs) == 0 || len(e.MACs) > maxMACs {
		return nil, fmt.Errorf("%.64s has %d MAC addresses: give that of the card that faces the bastion", e.Name, len(e.MACs))
	}
	for _, text := range e.MACs {
		mac, macErr := macaddr.Parse(text)
		if macErr == nil {
			macErr, macs = p.claim(e, "MAC", mac), union(macs, mac)
		}
		err = cmp.Or(err, macErr)
	}
	return macs, err
}

func (p *plan) claim(e Entry, what, key string) error {
	if p.owners[key] = cmp.Or(p.owners[key], owner{e.Name, e.Place}); p.owners[key].name != e.Name {
		return fmt.Errorf("%s has the %s %s already", p.owners[key], what, key)
	}
	return nil
}

func (p *plan) checkName(name string) error {
	switch {
	case name == "":
		return errors.New("the machine has no name")
	case !nodeName.MatchString(name):
		return fmt.Errorf("%.80q is not a host name: use lower-case letters, digits and hyphens, as in gpu01", name)
	case slices.Contains([]string{"all", "bastion", "localhost"}, name):
		return fmt.Errorf("the name %q is reserved: choose another", name)
	case p.tags[name]:
		return fmt.Errorf("%s is a tag, so USER+%[1]s could mean either: choose another name", name)
	}
	return nil
}

func (p *plan) extend(record *Node, macs []string, ip netip.Addr, tags []string) error {
	switch first := p.owners[record.Name]; {
	case !slices.ContainsFunc(macs, func(mac string) bool { return slices.Contains(record.MACs, mac) }):
		if first.place != "" {
			return fmt.Errorf("%s has that name already, with another MAC (case does not count)", first)
		}
		return fmt.Errorf("%s has another MAC already, %s: if its board is new, bastionctl node replace %s --mac %s", first, record.MACs[0], record.Name, macs[0])
	case ip.IsValid() && record.IP.IsValid() && ip != record.IP:
		return fmt.Errorf("%s has another address already, %s", first, record.IP)
	}
	for _, tag := range tags {
		if err := checkTag(tag, p.owners[tag].name == tag); err != nil {
			return err
		}
		p.tags[tag] = true
	}
	record.IP, record.MACs = cmp.Or(record.IP, ip), union(record.MACs, macs...)
	if record.Tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(record.Tags, tags)))); len(record.MACs) > maxMACs || len(record.Tags) > maxTags {
		return fmt.Errorf("a node may have at most %d MAC addresses and %d tags", maxMACs, maxTags)
	}
	return nil
}

func union(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(slices.Clip(list), item)
		}
	}
	return list
}

// complete gives new nodes their ids, and addresses if they have none. A machine
// that is added again gets both as it had them, and so still knows its disk.
func (p *plan) complete() error {
	ids, former := map[uuid.UUID]bool{}, map[string]netip.Addr{}
	for _, n := range p.nodes {
		ids[n.ID] = true
	}
	for ip, mac := range p.meta.Retired {
		former[mac] = ip
	}
	next, stop := iter.Pull(p.nodeAddresses())
	defer stop()
	for _, record := range p.records {
		if p.nodes[record.Name] != nil {
			continue
		}
		// The id may have gone with the disk to another board.
		for record.ID = uuid.NewSHA1(p.ID, []byte(record.MACs[0])); ids[record.ID]; {
			record.ID = uuid.New()
		}
		if ids[record.ID] = true; len(ids) > maxNodes {
			return fmt.Errorf("a cluster may have at most %d nodes", maxNodes)
		}
		for ip, more := former[record.MACs[0]], true; !record.IP.IsValid(); ip, more = next() {
			if !more {
				return fmt.Errorf("the cluster's network, %s, has no free address for %s", p.Network.Masked(), record.Name)
			}
			if p.checkAddress(ip) == nil && p.claim(Entry{Name: record.Name}, "", ip.String()) == nil {
				record.IP = ip
				break
			}
		}
	}
	return nil
}
