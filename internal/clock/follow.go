package clock

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/beevik/ntp"
	"golang.org/x/sys/unix"
)

const (
	pollEvery = 64 * time.Second
	// maxSlew takes the kernel 17 minutes to make up. Anything more is stepped.
	maxSlew = 500 * time.Millisecond
)

// Follow keeps this machine's clock with a server's until ctx ends, unless a daemon such as chrony keeps it.
func Follow(ctx context.Context, server netip.Addr, log *slog.Logger) {
	for {
		answer, err := ntp.Query(server.String()) // the agent says so if the bastion is away
		if err == nil && answer.Validate() == nil && !keptByAnother() {
			if change, due := correction(answer.ClockOffset, answer.RTT); due {
				if _, err := unix.Adjtimex(&change); err != nil || answer.ClockOffset.Abs() > maxSlew {
					log.Warn("setting the clock to the bastion's", "off", -answer.ClockOffset, "error", err)
				}
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
		}
	}
}

func keptByAnother() bool {
	var state unix.Timex
	_, err := unix.Adjtimex(&state)
	return err == nil && state.Status&unix.STA_UNSYNC == 0
}

// correction leaves alone an offset that the journey's time could explain.
func correction(offset, roundTrip time.Duration) (change unix.Timex, due bool) {
	switch {
	case offset.Abs() <= max(roundTrip, time.Millisecond):
		return change, false
	case offset.Abs() <= maxSlew:
		return unix.Timex{Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: offset.Microseconds()}, true
	default:
		step := unix.NsecToTimespec(int64(offset))
		return unix.Timex{Modes: unix.ADJ_SETOFFSET, Time: unix.Timeval{Sec: step.Sec, Usec: step.Nsec / 1000}}, true
	}
}
