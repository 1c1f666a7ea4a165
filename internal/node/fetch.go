package node

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

// fetch makes one try at getting an order's image, and reports how it goes.
func (l *link) fetch(ctx context.Context, order wire.Order) error {
	l.update(func(r *wire.Report) {
		if r.Fetch.Order != order.Number {
			r.Fetch = wire.Fetch{Order: order.Number}
		}
	})
	err := Cache.Fetch(ctx, l.source(), order.Image, func(progress images.Progress) {
		l.update(func(r *wire.Report) { r.Fetch.Progress, r.Fetch.Error = progress, "" })
	})
	l.update(func(r *wire.Report) {
		if r.Fetch.Done = err == nil; err != nil {
			r.Fetch.Error = err.Error()
		}
	})
	return err
}

// hopeless reports whether another try at a fetch would end the same way.
func hopeless(err error) bool {
	return errors.Is(err, images.ErrDamaged) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EIO) || errors.Is(err, unix.EROFS)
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
	cancel context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed
}

func startDownload(ctx context.Context, l *link, order wire.Order) *download {
	ctx, cancel := context.WithCancel(ctx)
	d := &download{order: order, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		for {
			if d.err = l.fetch(ctx, order); d.err == nil || hopeless(d.err) || ctx.Err() != nil {
				return
			}
			sleep(ctx, 2*time.Second)
		}
	}()
	return d
}

func (d *download) result() (done bool, err error) {
	select {
	case <-d.done:
		if d.err != nil && !hopeless(d.err) {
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
