package nfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
)

// ExportsFile is the one file of the NFS server's configuration that is ours.
const ExportsFile = "/etc/exports.d/bastion.exports"

// Export makes file export the shares to the clients and to nobody else, and
// checks that the NFS server took it. The shares should have passed Check.
func Export(ctx context.Context, file string, shares []Share, clients []netip.Addr) error {
	exports, err := plan(shares, clients)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(file, render(exports), 0o644); err != nil {
		return fmt.Errorf("writing the NFS exports: %w", err)
	}
	if _, err := exportfs(ctx, "-ra"); err != nil {
		return err
	}
	listing, err := exportfs(ctx, "-s")
	if err != nil {
		return err
	}
	return verify(exports, listing)
}

// Unexport removes file and withdraws what it exported.
func Unexport(ctx context.Context, file string) error {
	removal := os.Remove(file)
	absent := errors.Is(removal, fs.ErrNotExist)
	if removal != nil && !absent {
		return fmt.Errorf("removing the NFS exports: %w", removal)
	}
	// Reload even without the file: an earlier attempt may have stopped here.
	_, err := exportfs(ctx, "-ra")
	if absent && errors.Is(err, exec.ErrNotFound) {
		return nil
	}
	return err
}

// plan lists each pair of folder and client once: exportfs rejects a repeat.
func plan(shares []Share, clients []netip.Addr) ([]export, error) {
	paths, err := folders(shares)
	if err != nil {
		return nil, err
	}
	mounts, err := readMounts()
	if err != nil {
		return nil, err
	}
	var exports []export
	for _, client := range slices.Compact(slices.SortedFunc(slices.Values(clients), netip.Addr.Compare)) {
		if !client.Is4() || client.IsUnspecified() {
			return nil, fmt.Errorf("NFS client %s is not a node's IPv4 address", client)
		}
		for _, path := range paths {
			exports = append(exports, export{entry{path, client.String()}, mounts[path] == "/"})
		}
	}
	return exports, nil
}

// folders returns the shares' real paths, by which exportfs knows them. One
// that is missing would make every later reload of the NFS server fail.
func folders(shares []Share) ([]string, error) {
	var paths []string
	for _, share := range shares {
		if info, err := os.Stat(share.Path); err != nil || !info.IsDir() || !filepath.IsAbs(share.Path) {
			return nil, fmt.Errorf("share %q is not the absolute path of a folder; create or mount it, or stop sharing it", share.Path)
		}
		paths = append(paths, resolve(share.Path))
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

func exportfs(ctx context.Context, flag string) (string, error) {
	out, err := run.Output(ctx, "exportfs", flag)
	if errors.Is(err, exec.ErrNotFound) {
		return "", fmt.Errorf("%w; install it with `apt install nfs-kernel-server`", err)
	}
	return out, err
}
