package rig

import "testing"

// ForTest starts a lab that lasts as long as the test, and shows its logs if that fails.
func ForTest(t *testing.T, options Options) Script {
	t.Helper()
	options.Out = t.Output()
	lab, err := Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(lab.Logs())
		}
		lab.Close()
	})
	return Script{Lab: lab}.In(t)
}

// In returns the script for use in a test, such as a subtest that shares the lab.
func (s Script) In(t *testing.T) Script {
	s.Judge, s.Ctx, s.Out = t, t.Context(), t.Output()
	return s
}
