package node

import (
	"testing"
	"time"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

var v1, v2 = wire.Order{Number: 1, Image: images.Hash{1}, ImageName: "v1"}, wire.Order{Number: 2, Image: images.Hash{2}, ImageName: "v2"}

// boot does to the state what init does, after a pass through the firmware.
func (s *state) boot(trial int) wire.Order {
	return s.bootWith(wire.Params{Trial: trial, From: wire.FromDisk}, diagnosis{Reason: "it broke"}, time.Unix(1, 0))
}

func (s *state) bootWith(params wire.Params, d diagnosis, daemon time.Time) wire.Order {
	s.booted(params)
	s.judgeTrial(d, daemon)
	s.start()
	return s.Running
}

// kexec does what the agent does, with a kernel that may never reach init.
func (s *state) kexec(order wire.Order, arrives bool) {
	s.stage(order)
	if s.TrialStarted, s.ByKexec = true, true; arrives {
		s.bootWith(wire.Params{Trial: order.Number, From: wire.FromKexec}, diagnosis{}, time.Unix(1, 0))
	}
}

func working() *state {
	s := new(state)
	s.stage(v1)
	s.boot(0)
	s.prove()
	return s
}

func TestAnImageGetsOneTrialThroughTheFirmware(t *testing.T) {
	s := working()
	if s.stage(v2); s.boot(0) != v2 {
		t.Error("the trial does not start")
	}
	if s.boot(0) != v1 || s.Failure != (wire.Failure{Order: 2, Reason: "it broke; the node went back to v1"}) || s.isNew(v2) {
		t.Errorf("after a failed trial: %+v", s)
	}
}

func TestAFailureAfterKexecIsNotYetTheImages(t *testing.T) {
	for _, arrives := range []bool{true, false} {
		s := working()
		if s.kexec(v2, arrives); s.boot(0) != v2 || s.mayKexec(v2) || s.Failure.Order != 0 {
			t.Errorf("no second start: %+v", s)
		}
		passed := *s
		if passed.boot(2); passed.Running != v2 {
			t.Errorf("the boot of its own kernel ended the trial: %+v", passed)
		}
		if passed.prove(); !passed.NeededFirmware {
			t.Error("nothing is remembered")
		}
		if s.boot(0) != v1 || s.Failure.Order != 2 || s.NeededFirmware || !s.mayKexec(v1) {
			t.Errorf("after the second failure: %+v", s)
		}
	}
}

func TestAnAbsentBastionExcusesAnImageOnce(t *testing.T) {
	s := working()
	unheard := func() wire.Order {
		return s.bootWith(wire.Params{}, diagnosis{Unheard: time.Unix(1, 0)}, time.Unix(2, 0))
	}
	if s.kexec(v2, true); unheard() != v1 || s.Failure.Order != 0 || !s.isNew(v2) {
		t.Errorf("%+v", s)
	}
	if s.kexec(v2, true); unheard() != v2 || unheard() != v1 || s.Failure.Order != 2 {
		t.Errorf("%+v", s)
	}
}

func TestTheSameImageAgainKeepsThePreviousOne(t *testing.T) {
	s := working()
	for _, order := range []wire.Order{v2, {Number: 3, Image: v2.Image}} {
		s.kexec(order, true)
		s.prove()
	}
	if s.Previous != v1 {
		t.Errorf("%+v", s)
	}
}

func TestAProvenImageStays(t *testing.T) {
	s := working()
	s.stage(v2)
	s.boot(0)
	s.prove()
	if s.boot(0) != v2 || s.Previous != v1 || s.Failure.Order != 0 || s.isNew(v2) {
		t.Errorf("%+v", s)
	}
}

func TestAFirstImageSurvivesAPowerCutButNotALoop(t *testing.T) {
	s := new(state)
	s.stage(v1)
	if s.boot(0); s.boot(0) != v1 {
		t.Errorf("%+v", s)
	}
	if s.boot(0); s.boot(0) == v1 || s.Failure.Order != 1 {
		t.Errorf("%+v", s)
	}
}

func TestAWipeHappensOnce(t *testing.T) {
	s := new(state)
	s.stage(wire.Order{Number: 1, Wipe: true})
	if !s.wipeDue() {
		t.Error("no wipe")
	}
	if s.boot(0); s.wipeDue() {
		t.Error("a second boot would wipe again")
	}
}
