package cli

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"bastionctl/internal/api"
)

func TestMistakesAreExplained(t *testing.T) {
	for line, want := range map[string]string{
		"statsu":                    "did you mean `bastionctl status`",
		"node frobnicate":           "see `bastionctl node --help`",
		"node add gpu01":            `"mac" not set`,
		"reimage":                   "usage: bastionctl reimage NODES",
		"reimage a --yse":           "unknown flag",
		"node remove gpu01":         "add --yes",
		"image import x --name a/b": "cannot name an image",
		"status":                    "the daemon is not running",
	} {
		a := &app{client: api.NewClient(t.TempDir() + "/none"), in: strings.NewReader("y\n"), out: t.Output(), err: t.Output()}
		root := a.root()
		root.SetArgs(strings.Fields(line))
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestOnlyReadyOnTheOrderedImageIsSuccess(t *testing.T) {
	ordered := []api.Node{{Name: "gpu01", Order: api.Order{Number: 2, Open: true}}}
	for _, c := range []struct {
		now             api.Node
		pending, failed bool
	}{
		{api.Node{Name: "gpu01", State: "ready", Order: api.Order{Number: 2}}, false, false},
		{api.Node{Name: "gpu01", State: "updating", Order: api.Order{Number: 2, Open: true}}, true, false},
		{api.Node{Name: "gpu01", State: "unhealthy", Order: api.Order{Number: 2}}, true, false},
		{api.Node{Name: "gpu01", State: "ready", Order: api.Order{Number: 2, Failure: "fell back"}}, false, true},
		{api.Node{Name: "gpu01", State: "ready", Order: api.Order{Number: 3}}, false, true},
		{api.Node{Name: "gpu02", State: "ready", Order: api.Order{Number: 2}}, false, true},
	} {
		if _, _, pending, err := follow(ordered, []api.Node{c.now}, map[string]bool{}); pending != c.pending || (err != nil) != c.failed {
			t.Errorf("%+v: pending %v, %v", c.now, pending, err)
		}
	}
}

func TestALogGetsALineForEachStepNotEachPercent(t *testing.T) {
	var out bytes.Buffer
	b := newBoard(&out)
	for percent := range 100 {
		b.show([]row{{"gpu01", "installing", fmt.Sprintf("fetching, %d%%", percent)}})
	}
	b.show([]row{{"gpu01", "ready", ""}})
	if got := out.String(); strings.Count(got, "\n") != 2 || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}
