package gpu

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	probeEvery = 3 * time.Second
	// maxAge allows for a busy tool, which takes seconds on eight cards without persistence mode.
	maxAge = 20 * time.Second
)

// Watcher probes in the background, one probe at a time. A tool that is stuck
// in the driver, where it cannot be killed, so holds up nothing else.
type Watcher struct{ latest atomic.Pointer[reading] }

var errSilent = errors.New("nvidia-smi does not answer")

type reading struct {
	count Count
	err   error
	time  time.Time
}

// Watch probes until ctx ends. It waits briefly for the first answer, so that a
// node that has just started is not taken for one with nothing free.
func Watch(ctx context.Context) *Watcher {
	w := new(Watcher)
	w.latest.Store(&reading{err: errSilent, time: time.Now()})
	answered, first := context.WithTimeout(ctx, time.Second)
	defer first()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(probeEvery) {
			limited, cancel := context.WithTimeout(ctx, time.Minute)
			count, err := probe(limited)
			cancel()
			w.latest.Store(&reading{count, err, time.Now()})
			first()
		}
	}()
	<-answered.Done()
	return w
}

// Latest returns the count, or why no card counts as free.
func (w *Watcher) Latest() (Count, error) { return w.latest.Load().at(time.Now()) }

func (r reading) at(now time.Time) (Count, error) {
	if now.Sub(r.time) > maxAge {
		return Count{Total: r.count.Total}, errSilent
	}
	return r.count, r.err
}
