package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportsRunOneWay(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`).Output()
	if err != nil {
		t.Fatal(err)
	}
	const cli, daemon, api = "bastionctl/internal/cli", "bastionctl/internal/daemon", "bastionctl/internal/api"
	importers := map[string][]string{cli: {"bastionctl/cmd/bastionctl"}, daemon: {cli}, api: {cli, daemon}}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		for _, name := range names[1:] {
			allowed, restricted := importers[name]
			ours := strings.HasPrefix(name, "bastionctl/")
			if restricted && !slices.Contains(allowed, names[0]) || strings.HasPrefix(name, "bastionctl/test/") || ours && names[0] == api {
				t.Errorf("%s imports %s", names[0], name)
			}
		}
	}
}
