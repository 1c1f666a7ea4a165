// Package node is the software on a compute server: the part of init that
// decides what to run (Prepare), and the agent that runs beside it (RunAgent).
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"bastionctl/internal/durable"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/wire"
)

const stateFormat = 1

// state is the node's own record of its orders. An order's number also names
// its writable layer.
type state struct {
	Format    int `json:"format"`
	LastOrder int `json:"last_order"` // never acted on again

	Adopted bool `json:"adopted,omitempty"` // the machine runs a system of its own, and takes no orders

	Good     wire.Order `json:"good,omitzero"`
	Previous wire.Order `json:"previous,omitzero"` // the last good one with another image

	GPUs           int  `json:"gpus,omitempty"`            // that worked under Good
	NeededFirmware bool `json:"needed_firmware,omitempty"` // Good failed after kexec first

	Trial        wire.Order   `json:"trial,omitzero"`
	TrialStarted bool         `json:"trial_started"`
	TrialEnded   bool         `json:"trial_ended,omitempty"`  // in a restart, and is yet to be judged
	ByKexec      bool         `json:"by_kexec,omitempty"`     // it was started so
	KexecFailed  bool         `json:"kexec_failed,omitempty"` // so its second start is through the firmware
	Postponed    int          `json:"postponed,omitempty"`    // the last order whose trial did not count
	Restarts     int          `json:"restarts"`               // during the trial
	Wiped        int          `json:"wiped"`                  // the last order whose wipe is done
	Failure      wire.Failure `json:"failure,omitzero"`

	// What init tells the agent about this boot.
	Params  wire.Params   `json:"params"`
	Boot    wire.Boot     `json:"boot"`
	Running wire.Order    `json:"running,omitzero"`
	Disk    disk.Identity `json:"disk"`
}

func (s *state) isNew(order wire.Order) bool { return order.Number > s.LastOrder }

// checkDisk fails an order that names another disk than the one the node is on.
func (s *state) checkDisk(order wire.Order) error {
	if order.Disk != "" && !s.Disk.AnswersTo(order.Disk) {
		return fmt.Errorf("the node is installed on the disk %q, not %q: to move it, take that disk out and reimage with --new-key", s.Disk.Serial, order.Disk)
	}
	return nil
}

// stage makes an order, whose image is in the cache, the next thing to start.
func (s *state) stage(order wire.Order) {
	if order != s.Trial {
		s.endTrial()
	}
	s.LastOrder, s.Trial, s.TrialStarted = order.Number, order, false
}

func (s *state) endTrial() {
	s.Trial, s.Restarts = wire.Order{}, 0
	s.TrialStarted, s.TrialEnded, s.ByKexec, s.KexecFailed = false, false, false, false
}

func (s *state) fail(order wire.Order, reason string) {
	s.LastOrder = max(s.LastOrder, order.Number)
	s.Failure = wire.Failure{Order: order.Number, Reason: reason}
	if s.Trial == order {
		s.endTrial()
	}
}

// booted notes the end of a trial that has had its one boot, unless that boot is this one.
func (s *state) booted(params wire.Params) {
	if s.TrialStarted && params.Trial != s.Trial.Number {
		s.TrialEnded = true
	} else if s.Trial.Number != 0 {
		s.ByKexec = params.From == wire.FromKexec
	}
}

// firstImageRestarts lets a node with nothing to go back to survive a power cut or two.
const firstImageRestarts = 3

// judgeTrial decides what follows a trial that ended in a restart. Daemon is when
// that started, or zero if init, on the old kernel, cannot reach it either.
func (s *state) judgeTrial(d diagnosis, daemon time.Time) {
	if !s.TrialEnded {
		return
	}
	s.TrialStarted, s.TrialEnded = false, false
	switch s.Restarts++; {
	case s.Good.Number != 0 && !d.Unheard.IsZero() && (daemon.IsZero() || daemon.After(d.Unheard)) && s.Postponed != s.Trial.Number:
		// It is the bastion that was away, so the order is new again.
		s.Postponed, s.LastOrder = s.Trial.Number, s.Trial.Number-1
		s.endTrial()
	case s.ByKexec && !s.KexecFailed:
		s.KexecFailed = true
	case s.Good.Number != 0:
		s.fail(s.Trial, d.Reason+"; the node went back to "+s.Good.ImageName)
	case s.Restarts >= firstImageRestarts:
		s.fail(s.Trial, fmt.Sprintf("%s, %d times: look at its console", d.Reason, s.Restarts))
	}
	s.ByKexec = false
}

// mayKexec reports whether an order's kernel may follow the running one directly.
func (s *state) mayKexec(order wire.Order) bool {
	failed := order == s.Trial && s.KexecFailed || order == s.Good && s.NeededFirmware
	return !order.NoKexec && !failed
}

// next returns what to start, if anything.
func (s *state) next() wire.Order {
	if s.Trial.Number != 0 {
		return s.Trial
	}
	return s.Good
}

// onTrial reports whether the image that runs has yet to prove itself.
func (s *state) onTrial() bool { return s.Trial.Number != 0 && s.Running == s.Trial }

// wipeDue reports whether /scratch and the caches are to be emptied before the next start.
func (s *state) wipeDue() bool { return s.Trial.Wipe && s.Wiped < s.Trial.Number }

// start records that the next order is being started, which uses up a trial and a wipe.
func (s *state) start() {
	s.Running, s.TrialStarted, s.Wiped = s.next(), s.Trial.Number != 0, max(s.Wiped, s.Trial.Number)
}

// prove records that the image on trial works.
func (s *state) prove() {
	if s.Good.Image != s.Trial.Image {
		s.Previous = s.Good
	}
	s.Good, s.NeededFirmware = s.Trial, s.KexecFailed
	s.endTrial()
}

// readJSON leaves value as it is if the file does not exist.
func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}
