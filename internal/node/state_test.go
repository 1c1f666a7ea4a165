package node

import (
	"strings"
	"testing"

	"bastionctl/internal/wire"
)

var v1, v2 = wire.Order{Number: 1, ImageName: "v1"}, wire.Order{Number: 2, ImageName: "v2"}

// boot does to the state what init does.
func (s *state) boot(trial int) wire.Order {
	s.judgeTrial(wire.Params{Trial: trial})
	s.start()
	return s.Running
}

func working() *state {
	s := new(state)
	s.stage(v1)
	s.boot(0)
	s.prove()
	return s
}

func TestAnImageGetsOneTrial(t *testing.T) {
	for name, startTrial := range map[string]func(*state) wire.Order{
		"by kexec":         func(s *state) wire.Order { s.TrialStarted = true; return s.boot(2) },
		"through firmware": func(s *state) wire.Order { return s.boot(0) },
	} {
		s := working()
		s.stage(v2)
		if startTrial(s) != v2 {
			t.Errorf("%s: the trial does not start", name)
		}
		if s.boot(0) != v1 || s.Failure.Order != 2 || !strings.Contains(s.Failure.Reason, "went back to v1") || s.isNew(v2) {
			t.Errorf("%s: after a failed trial: %+v", name, s)
		}
	}
}

func TestAKernelThatNeverReachesInitHasHadItsTrial(t *testing.T) {
	s := working()
	s.stage(v2)
	s.TrialStarted = true
	if s.boot(0) != v1 {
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
