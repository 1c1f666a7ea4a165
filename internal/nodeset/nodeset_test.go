package nodeset

import (
	"slices"
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	for pattern, want := range map[string]string{
		"gpu03":                  "gpu03",
		"gpu[01-03,12]":          "gpu01 gpu02 gpu03 gpu12",
		"gpu[9-10]":              "gpu9 gpu10",
		"gpu[099-100]":           "gpu099 gpu100",
		"gpu[2, 1-2]":            "gpu2 gpu1",
		"r[1-2]n[0-1].ib":        "r1n0.ib r1n1.ib r2n0.ib r2n1.ib",
		"n[9223372036854775807]": "n9223372036854775807",
	} {
		if got, err := Expand(pattern); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, %v, want %s", pattern, got, err, want)
		}
	}
}

func TestExpandRefuses(t *testing.T) {
	for pattern, want := range map[string]string{
		"":                         "missing",
		"gpu[01":                   "not closed",
		"gpu01]":                   "cannot be part",
		"gpu 01":                   "cannot be part",
		"gpu[]":                    "not a number",
		"gpu[1-2-3]":               "not a number",
		"gpu[[1]]":                 "not a number",
		"gpu[8-1]":                 "write 1-8",
		"gpu[1-08]":                "padded",
		"n[0-10000]":               "more than 10000",
		"n[0-9223372036854775807]": "more than 10000",
		"n[1-9999][1-9999]":        "more than 10000",
		strings.Repeat("n", 254):   "longer",
	} {
		if _, err := Expand(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", pattern, err, want)
		}
	}
	if names, err := Expand("n[1-100]-[1-100]"); len(names) != maxNames {
		t.Errorf("at the limit: %d names, %v", len(names), err)
	}
}

func cluster() map[string][]string {
	return map[string][]string{"gpu1": {"a100"}, "gpu2": {"a100", "ib"}, "gpu10": {"ib"}, "cpu1": nil}
}

func TestSelect(t *testing.T) {
	for expr, want := range map[string]string{
		"all":               "cpu1 gpu1 gpu2 gpu10",
		"gpu[10,1], cpu1":   "cpu1 gpu1 gpu10",
		"@a100,@ib":         "gpu1 gpu2 gpu10",
		"all!@ib":           "cpu1 gpu1",
		"all!gpu[1-2],gpu1": "cpu1 gpu1 gpu10",
	} {
		if got, err := Select(expr, cluster()); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, %v, want %s", expr, got, err, want)
		}
	}
}

func TestSelectRefuses(t *testing.T) {
	for expr, want := range map[string]string{
		"gpu[1-3]":  `no node is named "gpu3"`,
		"all!gpu01": `no node is named "gpu01"`,
		"all!@h100": `no node has the tag "h100"`,
		"gpu1!all":  "matches no node",
		"!gpu1":     "missing",
		"gpu1,":     "missing",
		"":          "missing",
	} {
		if _, err := Select(expr, cluster()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", expr, err, want)
		}
	}
}

func TestCompare(t *testing.T) {
	sorted := []string{"", "a", "gpu", "gpu01", "gpu1", "gpu1a2", "gpu1a10", "gpu2", "gpu10", "gpu99999999999999999999", "gpua"}
	for i, a := range sorted {
		for _, b := range sorted[i+1:] {
			if Compare(a, b) >= 0 || Compare(b, a) <= 0 {
				t.Errorf("%q should come before %q", a, b)
			}
		}
	}
}

func FuzzCompareIsATotalOrder(f *testing.F) {
	f.Add("gpu2", "gpu10", "gpu02")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		if Compare(a, b) != -Compare(b, a) || (Compare(a, b) == 0) != (a == b) {
			t.Errorf("%q and %q have no one order", a, b)
		}
		if Compare(a, b) < 0 && Compare(b, c) < 0 && Compare(a, c) >= 0 {
			t.Errorf("%q < %q < %q, but not transitively", a, b, c)
		}
	})
}

func FuzzSelectionSelectsItself(f *testing.F) {
	f.Add("all!gpu[1-2],@a100")
	f.Fuzz(func(t *testing.T, expr string) {
		names, err := Select(expr, cluster())
		if err != nil {
			return
		}
		if again, err := Select(strings.Join(names, ","), cluster()); err != nil || !slices.Equal(again, names) {
			t.Errorf("%v became %v, %v", names, again, err)
		}
	})
}
