package sshproxy

import (
	"net/netip"
	"sync"
)

// lobby limits the connections that have not logged in yet, so that a flood
// from one source leaves room for the others.
type lobby struct {
	capacity, perSource int

	mu      sync.Mutex
	total   int
	waiting map[netip.Prefix]int
}

func newLobby(capacity, perSource int) *lobby {
	return &lobby{capacity: capacity, perSource: perSource, waiting: map[netip.Prefix]int{}}
}

// enter reports whether there was room. If so, the caller must leave.
func (l *lobby) enter(from netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	source := sourceOf(from)
	if l.total >= l.capacity || l.waiting[source] >= l.perSource {
		return false
	}
	l.total++
	l.waiting[source]++
	return true
}

func (l *lobby) leave(from netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	source := sourceOf(from)
	l.total--
	if l.waiting[source]--; l.waiting[source] == 0 {
		delete(l.waiting, source)
	}
}

// sourceOf counts an IPv6 /64 as one source, since one host can use all of it.
func sourceOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen(), 64)).Masked()
}
