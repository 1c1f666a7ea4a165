package nfs

import (
	"net/netip"
	"testing"
)

func TestMountNamesTheRealPath(t *testing.T) {
	root := tree(t, "data", "alias -> data")
	got := Share{Path: root + "/alias", MountPoint: "/home"}.Mount(netip.MustParseAddr("10.20.0.1"))
	if want := (Mount{Source: "10.20.0.1:" + root + "/data", Target: "/home"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEnsureMountsOnce(t *testing.T) {
	mount := Mount{Source: "10.20.0.1:/srv/data", Target: tree(t) + "/new/data sets/"}
	calls := standIn(t, "mount", "")
	must(t, mount.Ensure(t.Context()))
	if mounted, err := mount.Mounted(); mounted || err != nil {
		t.Errorf("a plain folder: Mounted() = %v, %v", mounted, err)
	}
	mountAt(t, "none", mount.Target, 0)
	if mounted, err := mount.Mounted(); !mounted || err != nil {
		t.Errorf("a mount point: Mounted() = %v, %v", mounted, err)
	}
	must(t, mount.Ensure(t.Context()))
	want := "-t nfs -o vers=4.2,hard,nosuid,nodev,retry=0 10.20.0.1:/srv/data " + mount.Target + "\n"
	if got := calls(); got != want {
		t.Errorf("mount was called with %q, want %q", got, want)
	}
}

func TestEnsureSaysWhyMountFailed(t *testing.T) {
	standIn(t, "mount", "echo 'mount.nfs: Connection refused' >&2; exit 32")
	wantError(t, Mount{Source: "10.20.0.1:/srv/data", Target: t.TempDir()}.Ensure(t.Context()), "mount.nfs: Connection refused")
}
