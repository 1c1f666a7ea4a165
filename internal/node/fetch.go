package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

var errWithdrawn = errors.New("the order is cancelled or replaced")

// fetch makes one try at getting an order's image, and reports how it goes.
// The rate is in bytes a second, or 0 for no limit.
func (l *link) fetch(ctx context.Context, s state, order wire.Order, rate int64) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	l.update(func(r *wire.Report) {
		if r.Fetch.Order != order.Number {
			r.Fetch = wire.Fetch{Order: order.Number}
		}
		r.Fetch.Done, r.Fetch.Complaint = false, wire.Complaint{}
	})
	fetcher := images.Fetcher{Relay: &l.peers.relay, Route: &l.peers.route, Rate: rate, Report: func(progress images.Progress) {
		if l.latest().Order != order {
			stop(errWithdrawn)
		}
		l.update(func(r *wire.Report) { r.Fetch.Progress, r.Fetch.Error = progress, "" })
	}}
	err := fetcher.Fetch(ctx, order.Image)
	// The previous image is only a saving: the bastion has it too.
	if errors.Is(err, unix.ENOSPC) && Cache.Keep(s.Running.Image, s.Good.Image, s.Trial.Image, order.Image) == nil {
		err = fetcher.Fetch(ctx, order.Image)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, unix.ENOSPC):
		err = fmt.Errorf("%w: free some of /scratch, or reimage with --wipe", err)
	case err == nil:
		err = vetKernel(s.Good, order)
	}
	l.update(func(r *wire.Report) {
		if r.Fetch.Done = err == nil; err != nil {
			r.Fetch.Error = err.Error()
		}
	})
	return err
}

// hopeless reports whether another try at a fetch would end the same way.
func hopeless(err error) bool {
	for _, cause := range []error{images.ErrDamaged, errUnbootable, unix.ENOSPC, unix.EIO, unix.EROFS} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

// giveUp records that an order has failed, and tells the bastion.
func giveUp(d *data, l *link, order wire.Order, cause error) error {
	l.update(func(r *wire.Report) { r.Failure = wire.Failure{Order: order.Number, Reason: cause.Error()} })
	// Tidying comes first: half an image may be what filled the disk.
	return errors.Join(d.tidy(wire.Order{}), d.change(func(s *state) { s.fail(order, cause.Error()) }))
}

// download is a fetch in the background, tried until it succeeds or is hopeless.
type download struct {
	order  wire.Order
	wiped  bool // there is no more room to make
	cancel context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed
	seen   bool  // by the agent, once it has ended
}

func startDownload(ctx context.Context, l *link, s state, order wire.Order, rate int64) *download {
	ctx, cancel := context.WithCancel(ctx)
	d := &download{order: order, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		for {
			if d.err = l.fetch(ctx, s, order, rate); d.err == nil || hopeless(d.err) || ctx.Err() != nil {
				return
			}
			sleep(ctx, 2*time.Second)
		}
	}()
	return d
}

// ended is ready if there is a result that has not been looked at.
func (d *download) ended() <-chan struct{} {
	if d == nil || d.seen {
		return nil
	}
	return d.done
}

func (d *download) result() (done bool, err error) {
	select {
	case <-d.done:
		if d.seen = true; d.err != nil && !hopeless(d.err) {
			return false, nil // the agent is stopping, which is no fault of the order
		}
		return true, d.err
	default:
		return false, nil
	}
}

func (d *download) stop() {
	if d != nil {
		d.cancel()
		<-d.done
	}
}
