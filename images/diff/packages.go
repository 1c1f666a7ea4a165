package diff

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// Package is one whose version differs. A version is empty where it is not installed.
type Package struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

const maxStatus = 64 << 20

// Installed returns the version of each package that dpkg has installed.
func Installed(root fs.FS) (map[string]string, error) {
	f, err := root.Open("var/lib/dpkg/status")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	status, err := io.ReadAll(io.LimitReader(f, maxStatus+1))
	if len(status) > maxStatus {
		return nil, fmt.Errorf("dpkg's status file is larger than %d MiB", maxStatus>>20)
	}
	return parseStatus(string(status)), err
}

func parseStatus(status string) map[string]string {
	versions := map[string]string{}
	for stanza := range strings.SplitSeq(status, "\n\n") {
		field := func(name string) string {
			_, rest, _ := strings.Cut("\n"+stanza, "\n"+name+": ")
			value, _, _ := strings.Cut(rest, "\n")
			return value
		}
		name, state := field("Package"), field("Status")
		if arch := field("Architecture"); arch != "amd64" && arch != "all" {
			name += ":" + arch
		}
		if state != "" && !strings.HasSuffix(state, " config-files") && !strings.HasSuffix(state, " not-installed") {
			versions[name] = field("Version")
		}
	}
	return versions
}

func comparePackages(before, after fs.FS) ([]Package, error) {
	was, wasErr := Installed(before)
	is, isErr := Installed(after)
	names := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(names)
	changed := []Package{}
	for _, name := range slices.Compact(names) {
		if was[name] != is[name] {
			changed = append(changed, Package{name, was[name], is[name]})
		}
	}
	return changed, errors.Join(wasErr, isErr)
}
