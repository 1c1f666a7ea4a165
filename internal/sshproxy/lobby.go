package sshproxy

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// lobby limits the connections that have not logged in yet, so that a flood
// leaves room for the others.
type lobby struct {
	capacity, perSource int

	mu      sync.Mutex
	total   int
	waiting map[netip.Prefix][]*guest // oldest first
	told    time.Time                 // when a refusal was last logged
}

type guest struct{ evict func() }

func newLobby(capacity, perSource int) *lobby {
	return &lobby{capacity: capacity, perSource: perSource, waiting: map[netip.Prefix][]*guest{}}
}

// enter finds room, if need be by evicting a guest from the source that has
// the most. So that a flood cannot fill the log, all but one refusal a second
// are errNoAttempt.
func (l *lobby) enter(from netip.Addr, evict func()) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	source := sourceOf(from)
	if len(l.waiting[source]) >= l.perSource {
		if time.Since(l.told) < time.Second {
			return nil, fmt.Errorf("%w: %w", errNoAttempt, errCrowded)
		}
		l.told = time.Now()
		return nil, errCrowded
	}
	if l.total >= l.capacity {
		l.makeRoom()
	}
	g := &guest{evict}
	l.total++
	l.waiting[source] = append(l.waiting[source], g)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(source, g)
	}, nil
}

func (l *lobby) makeRoom() {
	var busiest netip.Prefix
	for source, guests := range l.waiting {
		if len(guests) > len(l.waiting[busiest]) {
			busiest = source
		}
	}
	oldest := l.waiting[busiest][0]
	oldest.evict()
	l.remove(busiest, oldest)
}

func (l *lobby) remove(source netip.Prefix, g *guest) {
	if i := slices.Index(l.waiting[source], g); i >= 0 {
		l.total--
		if l.waiting[source] = slices.Delete(l.waiting[source], i, i+1); len(l.waiting[source]) == 0 {
			delete(l.waiting, source)
		}
	}
}

// sourceOf counts an IPv6 /64 as one source, since one host can use all of it.
func sourceOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen(), 64)).Masked()
}
