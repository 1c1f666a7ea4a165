// Package node is the software on a compute server: the part of init that
// decides what to run (Prepare), and the agent that runs beside it (RunAgent).
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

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

	Good     wire.Order `json:"good,omitzero"`
	Previous wire.Order `json:"previous,omitzero"`

	Trial        wire.Order   `json:"trial,omitzero"`
	TrialStarted bool         `json:"trial_started"`
	Restarts     int          `json:"restarts"` // during the trial
	Wiped        int          `json:"wiped"`    // the last order whose wipe is done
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
	s.LastOrder, s.Trial, s.TrialStarted, s.Restarts = order.Number, order, false, 0
}

func (s *state) fail(order wire.Order, reason string) {
	s.LastOrder = max(s.LastOrder, order.Number)
	s.Failure = wire.Failure{Order: order.Number, Reason: reason}
	if s.Trial == order {
		s.Trial, s.TrialStarted = wire.Order{}, false
	}
}

// firstImageRestarts lets a node with nothing to go back to survive a power cut or two.
const firstImageRestarts = 3

// judgeTrial gives up a trial that has had its one boot, unless that boot is this one.
func (s *state) judgeTrial(params wire.Params) {
	if !s.TrialStarted || params.Trial == s.Trial.Number {
		return
	}
	if s.Restarts++; s.Good.Number != 0 {
		s.fail(s.Trial, "the node restarted before it became ready, and went back to "+s.Good.ImageName)
	} else if s.Restarts >= firstImageRestarts {
		s.fail(s.Trial, fmt.Sprintf("the node restarted %d times without becoming ready: look at its console", s.Restarts))
	}
}

// next returns what to start, if anything.
func (s *state) next() wire.Order {
	if s.Trial.Number != 0 {
		return s.Trial
	}
	return s.Good
}

// wipeDue reports whether /scratch is to be emptied before the next start.
func (s *state) wipeDue() bool { return s.Trial.Wipe && s.Wiped < s.Trial.Number }

// start records that the next order is being started, which uses up a trial and a wipe.
func (s *state) start() {
	s.Running, s.TrialStarted, s.Wiped = s.next(), s.Trial.Number != 0, max(s.Wiped, s.Trial.Number)
}

// prove records that the image on trial works.
func (s *state) prove() {
	s.Previous, s.Good = s.Good, s.Trial
	s.Trial, s.TrialStarted = wire.Order{}, false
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
