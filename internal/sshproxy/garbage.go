package sshproxy

import (
	"runtime/debug"
	"sync/atomic"
	"time"
)

var relaxed atomic.Bool

// relaxCollector trades memory for speed for the next seconds. The library
// allocates every packet, so during a copy the garbage collector would take a
// quarter of the processor time, and with many sessions delay their typing.
func relaxCollector() {
	if relaxed.CompareAndSwap(false, true) {
		usual := debug.SetGCPercent(500)
		time.AfterFunc(5*time.Second, func() {
			debug.SetGCPercent(usual)
			relaxed.Store(false)
		})
	}
}
