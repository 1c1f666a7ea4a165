package nfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"bastionctl/test/netns"
)

// The private mount namespace lets tests mount file systems.
func TestMain(m *testing.M) { netns.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err mentions want, or is nil if want is empty.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

// tree makes folders, and links for entries like "name -> target", in a new
// folder. A target that starts with / is taken from that folder.
func tree(t *testing.T, entries ...string) string {
	t.Helper()
	root := resolve(t.TempDir())
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		path := filepath.Join(root, name)
		if !isLink {
			must(t, os.MkdirAll(path, 0o755))
			continue
		}
		if filepath.IsAbs(target) {
			target = root + target
		}
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.Symlink(target, path))
	}
	return root
}

func mountAt(t *testing.T, source, target string, flags uintptr) {
	t.Helper()
	must(t, unix.Mount(source, target, "tmpfs", flags, ""))
	t.Cleanup(func() { must(t, unix.Unmount(target, 0)) })
}

// standIn puts a shell script on PATH, and returns a function that gives the
// arguments of its calls so far.
func standIn(t *testing.T, program, script string) (calls func() string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), program)
	must(t, os.WriteFile(path+".calls", nil, 0o644))
	must(t, os.WriteFile(path, []byte("#!/bin/sh\necho \"$*\" >>\"$0.calls\"\n"+script), 0o755))
	t.Setenv("PATH", filepath.Dir(path)+":"+os.Getenv("PATH"))
	return func() string { return read(t, path+".calls") }
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}
