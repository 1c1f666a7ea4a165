package nodeset

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestFold(t *testing.T) {
	if got := Fold([]string{"login", "gpu07", "gpu02", "gpu01", "gpu03", "n9", "n10", "a1"}); got != "a1,gpu[01-03,07],login,n[9-10]" {
		t.Errorf("got %s", got)
	}
}

func TestFoldedNamesSelectThemselves(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`n(1-)?[019]{0,3}|n[09]{8}`), 1, 30, rapid.ID).Draw(t, "names")
		known := map[string][]string{}
		for _, name := range names {
			known[name] = nil
		}
		slices.SortFunc(names, Compare)
		if got, err := Select(Fold(names), known); !slices.Equal(got, names) {
			t.Errorf("%s selects %v, %v", Fold(names), got, err)
		}
	})
}
