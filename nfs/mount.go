package nfs

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"bastionctl/internal/run"
)

// With hard, jobs wait out a restart of the bastion and lose no writes. With
// retry=0, a failed mount returns to the caller, who has a loop of its own.
const mountOptions = "vers=4.2,hard,nosuid,nodev,retry=0"

// Mount is a share as a node sees it.
type Mount struct {
	Source string `json:"source"` // like 10.20.0.1:/srv/data
	Target string `json:"target"`
}

// Mount says how nodes mount the share from server. It names the real path,
// since a link to the share is not exported.
func (s Share) Mount(server netip.Addr) Mount {
	return Mount{Source: server.String() + ":" + resolve(s.Path), Target: s.MountPoint}
}

// Mounted reports whether Target is a mount point. It never touches Target,
// which would hang while the server is away.
func (m Mount) Mounted() (bool, error) {
	mounts, err := readMounts()
	_, mounted := mounts[filepath.Clean(m.Target)]
	return mounted, err
}

// Ensure mounts Source unless Target is a mount point already.
func (m Mount) Ensure(ctx context.Context) error {
	if mounted, err := m.Mounted(); mounted || err != nil {
		return err
	}
	if err := os.MkdirAll(m.Target, 0o755); err != nil {
		return fmt.Errorf("making a mount point for %s: %w", m.Source, err)
	}
	if err := run.Quietly(ctx, "mount", "-t", "nfs", "-o", mountOptions, m.Source, m.Target); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", m.Source, m.Target, err)
	}
	return nil
}

// readMounts maps each mount point to the folder of its file system that shows
// there. That is "/" except for bind mounts and subvolumes.
func readMounts() (map[string]string, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("listing mounts: %w", err)
	}
	const rootField, pointField = 3, 4 // proc_pid_mountinfo(5)
	mounts := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > pointField {
			mounts[unescape(fields[pointField])] = unescape(fields[rootField])
		}
	}
	return mounts, nil
}
