package pxe

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"
)

const (
	firstTimeout = 100 * time.Millisecond // until the client has answered once
	minTimeout   = 2 * time.Millisecond
	maxTimeout   = time.Second
	tftpRetries  = 16
)

// tftpBackoff is the further wait before each retry. They add up to 8 s.
func tftpBackoff(attempt int) time.Duration {
	return min(minTimeout<<attempt-minTimeout, maxTimeout)
}

// tuning reaches two fields of a transfer that pin/tftp has no setters for. It
// matches options by case, and has one timeout for all clients, which is either
// too short for firmware or makes each lost packet cost as much as a thousand.
type tuning struct {
	options map[string]string
	timeout *time.Duration
}

func tune(transfer io.ReaderFrom) tuning {
	field := func(name string) reflect.Value { return reflect.ValueOf(transfer).Elem().FieldByName(name).Addr() }
	return tuning{*(*map[string]string)(field("opts").UnsafePointer()), (*time.Duration)(field("timeout").UnsafePointer())}
}

// foldOptions does as RFC 2347 says, and ignores the case of their names.
func (t tuning) foldOptions() {
	for name, value := range t.options {
		t.options[strings.ToLower(name)] = value // the library drops those that it does not know
	}
}

// blocks feeds a transfer. Each is read once the one before is acknowledged,
// which shows the round trip, and so sets the timeout.
type blocks struct {
	tuning
	ctx       context.Context // so that a slow client cannot hold up a shutdown
	content   io.Reader
	left      int64
	last      time.Time
	roundTrip time.Duration // smoothed
}

func (b *blocks) Read(block []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	if !b.last.IsZero() {
		sample := min(time.Since(b.last), *b.timeout) // beyond that, it may have been sent twice
		if b.roundTrip == 0 {
			b.roundTrip = sample
		}
		b.roundTrip += (sample - b.roundTrip) / 8
		*b.timeout = min(max(3*b.roundTrip, minTimeout), maxTimeout)
	}
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := io.ReadFull(b.content, block[:min(int64(len(block)), b.left)])
	if b.left, b.last = b.left-int64(n), time.Now(); err != nil {
		return 0, fmt.Errorf("reading the file: %w", err) // unwrapped, the library would take an early end for the true one
	}
	return n, nil
}
