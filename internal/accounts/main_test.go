package accounts

import (
	"crypto/ed25519"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"bastionctl/internal/run"
	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

// scratch returns an empty folder that every user can reach.
func scratch(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// privateAccounts gives the test an /etc of its own, in which root is the only account.
func privateAccounts(t *testing.T) {
	t.Helper()
	mount := func(kind, dir, options string) {
		check(t, unix.Mount(kind, dir, kind, 0, options))
		t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	mount("overlay", "/etc", "lowerdir=/etc,upperdir="+scratch(t)+",workdir="+scratch(t))
	mount("tmpfs", "/etc/skel", "mode=755")
	mount("tmpfs", "/var/log", "") // useradd writes to lastlog
	put(t, "/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	put(t, "/etc/shadow", "root:*:::::::\n")
	put(t, "/etc/group", "root:x:0:\nsudo:x:27:\nvideo:x:44:\nusers:x:100:\n")
	put(t, "/etc/gshadow", "root:*::\nsudo:*::\nvideo:*::\nusers:*::\n")
}

func shell(t *testing.T, script string) string {
	t.Helper()
	out, err := run.Output(t.Context(), "sh", "-ec", script)
	check(t, err)
	return out
}

func newKey(t *testing.T) (key ssh.PublicKey, line string) {
	t.Helper()
	public, _, err := ed25519.GenerateKey(nil)
	check(t, err)
	key, err = ssh.NewPublicKey(public)
	check(t, err)
	return key, string(ssh.MarshalAuthorizedKey(key))
}

func put(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

func get(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
