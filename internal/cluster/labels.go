package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	maxReason = 200
	maxTags   = 32
)

var tagName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,31}$`)

// SetDrained stops nodes from taking anyone new, or lets them again.
func (c *Cluster) SetDrained(expr string, drained bool, reason string) ([]Status, error) {
	if len(reason) > maxReason {
		return nil, fmt.Errorf("users are shown the reason on one line, so keep it to %d bytes", maxReason)
	}
	reason = strings.TrimSpace(plain(reason))
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.revise()
	return c.edit(expr, func(n *Node) (Event, error) {
		if !drained {
			n.Drained, n.DrainReason = false, ""
			return c.event(n.Name, "resumed", "by the admin"), nil
		}
		n.Drained, n.DrainReason = true, cmp.Or(reason, n.DrainReason)
		return c.event(n.Name, "drained", "%s", cmp.Or(n.DrainReason, "no reason given")), nil
	})
}

// SetTagged gives nodes tags, or takes them away.
func (c *Cluster) SetTagged(expr string, tagged bool, tags []string) ([]Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tag := range tags {
		if err := checkTag(tag, c.nodes[tag] != nil); err != nil {
			return nil, err
		}
	}
	return c.edit(expr, func(n *Node) (Event, error) {
		n.Tags = slices.DeleteFunc(slices.Clone(n.Tags), func(tag string) bool { return slices.Contains(tags, tag) })
		if tagged {
			n.Tags = slices.Compact(slices.Sorted(slices.Values(append(n.Tags, tags...))))
		}
		if len(n.Tags) > maxTags {
			return Event{}, fmt.Errorf("a node may have at most %d tags", maxTags)
		}
		return c.event(n.Name, "tagged", "%s", cmp.Or(strings.Join(n.Tags, ", "), "nothing")), nil
	})
}

func checkTag(tag string, isNode bool) error {
	if !tagName.MatchString(tag) {
		return fmt.Errorf("%.40q cannot be a tag: use up to 32 of a-z, 0-9, '_', '.' and '-', as in a100", tag)
	}
	if isNode {
		return errors.New(tag + " is a node, so USER+" + tag + " could mean either: choose another tag")
	}
	return nil
}

// edit changes all the nodes named, or none.
func (c *Cluster) edit(expr string, alter func(*Node) (Event, error)) ([]Status, error) {
	selected, err := c.selectNodes(expr)
	if err != nil {
		return nil, err
	}
	var ch change
	for _, n := range selected {
		record := n.Node
		event, err := alter(&record)
		if err != nil {
			return nil, err
		}
		ch.nodes, ch.events = append(ch.nodes, record), append(ch.events, event)
	}
	if err := c.commit(ch); err != nil {
		return nil, err
	}
	return c.statuses(selected), nil
}
