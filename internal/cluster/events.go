package cluster

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// maxUnsaved bounds the events kept in memory while the disk is full.
const maxUnsaved = 10_000

func (c *Cluster) event(node, kind, format string, args ...any) Event {
	return Event{Time: c.Now(), Node: node, Kind: kind, Text: fmt.Sprintf(format, args...)}
}

// tell records an observation. Nothing depends on it, so it need not wait for the disk.
func (c *Cluster) tell(node, kind, format string, args ...any) {
	event := c.event(node, kind, format, args...)
	c.log(event)
	if len(c.unsaved.events) < maxUnsaved {
		c.unsaved.events = append(c.unsaved.events, event)
	}
}

func (c *Cluster) log(event Event) { c.Log.Info(event.Text, "node", event.Node, "kind", event.Kind) }

// Tell records an event that concerns no node.
func (c *Cluster) Tell(kind, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tell("", kind, "%s", plain(text))
}

// tellState records a change of state.
func (c *Cluster) tellState(n *node) {
	state, detail := n.judge(c.started, c.Now())
	if state == n.state {
		return
	}
	was := n.state
	n.state = state
	if state == Down && (was == New || was == Failed) {
		return // it was not expected to answer
	}
	switch state {
	case Ready:
		c.tell(n.Name, string(state), "takes logins, on %s", n.report.Running.ImageName)
	case Down, Unhealthy, Draining:
		c.tell(n.Name, string(state), "%s", detail)
	default: // the step that led here has an event of its own
	}
}

func (c *Cluster) flush() error {
	if len(c.unsaved.events)+len(c.unsaved.homes)+len(c.strangers.changed) == 0 {
		return nil
	}
	return c.commit(change{})
}

// Events returns the latest events, oldest first: of one node, or all if that is empty.
func (c *Cluster) Events(node string, limit int) ([]Event, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := func(e Event) bool { return node == "" || e.Node == node }
	events, err := last(c.store, eventBucket, limit, wanted)
	events = slices.DeleteFunc(append(events, c.unsaved.events...), func(e Event) bool { return !wanted(e) })
	return events[max(len(events)-limit, 0):], err
}

const maxText = 2000

// plain makes text from a node safe to print on one line of a terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), maxText)])
}
