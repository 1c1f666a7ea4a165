package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

func (f *fixture) told(kind string) (texts []string) {
	events, err := f.Events("gpu01", 1000)
	f.must(err)
	for _, e := range events {
		if e.Kind == kind {
			texts = append(texts, e.Text)
		}
	}
	return texts
}

func TestAStallOrALoopGetsItsLikelyCauseOnce(t *testing.T) {
	for steps, want := range map[string]string{
		"":                                       "not asked for an address",
		"BIOS":                                   "fetched no loader",
		"UEFI loader":                            "Secure Boot",
		"BIOS loader":                            "portfast",
		"UEFI loader iPXE":                       "TCP port 7080",
		"UEFI loader iPXE kernel initrd":         "lacks the driver or firmware",
		strings.Repeat("BIOS loader ", 6):        "the loader 5 times",
		strings.Repeat("UEFI loader iPXE ", 8):   "never the kernel: something blocks TCP",
		strings.Repeat("iPXE kernel initrd ", 3): "its kernel 3 times",
	} {
		f := newFixture(t)
		f.Offered("gpu01", "52:54:00:00:00:01", "BIOS") // with nothing to boot yet
		f.woken(time.Minute)
		f.order("gpu01", "v1")
		for step := range strings.FieldsSeq(steps) {
			if step == strings.ToLower(step) {
				f.Observe("gpu01", pxe.Step(step), "")
			} else {
				f.Offered("gpu01", "52:54:00:00:00:01", step)
			}
			f.woken(10 * time.Second)
		}
		f.woken(10 * time.Minute)
		if told := f.told("stalled"); len(told) != 1 || !strings.Contains(told[0], want) || f.node("gpu01").Cause == "" {
			t.Errorf("after %q, told %q", steps, told)
		}
		if f.install("gpu01"); f.node("gpu01").Cause != "" {
			t.Errorf("the cause outlasts %q", steps)
		}
	}
}

func TestEachOfInitsMessagesIsToldOnce(t *testing.T) {
	f := newFixture(t)
	report := healthy(f.order("gpu01", "v1"))
	report.Log = []string{"a"}
	_, err := f.Apply(f.from("gpu01", 700), wire.Report{Log: report.Log})
	f.must(err, f.Enrol(f.from("gpu01", 700), keyOf("gpu01")))
	link, err := f.Connect(keyOf("gpu01"), report)
	f.must(err)
	for _, report.Log = range [][]string{{"a", "b\n"}, {"a", "b\n"}, nil, {"a", "b\n"}} {
		f.report(link, report)
	}
	if told := f.told("init"); !slices.Equal(told, []string{"a", "b ", "a", "b "}) {
		t.Errorf("told %q", told)
	}
}
