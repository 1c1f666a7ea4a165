// Package nfs exports the bastion's folders through the kernel's NFS server,
// and mounts them on nodes.
//
// NFS believes the user ids that a client sends, so root on a node can write
// as any user in any share. Check keeps that from leading to root on the bastion.
package nfs

import (
	"fmt"
	"path/filepath"
	"slices"

	"bastionctl/internal/advice"
)

// Share is a folder of the bastion that nodes mount.
type Share struct {
	Path       string // on the bastion
	MountPoint string // on nodes
}

// Home is a user's home folder on the bastion.
type Home struct{ User, Dir string }

// Holds reports whether dir, which need not exist yet, lies in the share once
// symbolic links are resolved on both sides.
func (s Share) Holds(dir string) bool {
	return within(resolve(dir), resolve(s.Path))
}

// controls reports whether writing in the share can change what path leads
// to: it ends there, or passes through a link that is kept there.
func (s Share) controls(path string) bool {
	root := resolve(s.Path)
	end, links := follow(path)
	return slices.ContainsFunc(append(links, end), func(p string) bool { return within(p, root) })
}

// Check refuses a share through which a node could take over the bastion.
func Check(shares []Share, adminHomes []Home) error {
	for _, share := range shares {
		if !filepath.IsAbs(share.Path) {
			return fmt.Errorf("share %q is not an absolute path; give one like /srv/data", share.Path)
		}
		if dir, ok := share.systemDir(); ok {
			return advice.Problem("share %s overlaps %s, so a node could change the bastion's own system", share.Path, dir).
				Do("move the data to a folder of its own, such as /srv/data, and share that")
		}
		for _, home := range adminHomes {
			if err := share.checkHome(home); err != nil {
				return err
			}
		}
	}
	return nil
}

// systemDir finds a folder of the bastion's own system that the share exposes.
func (s Share) systemDir() (string, bool) {
	sealed := []string{"/etc", "/root", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/boot",
		"/dev", "/proc", "/sys", "/var/lib/bastion", "/var/lib/dpkg", "/var/lib/nfs", "/var/spool"}
	for _, dir := range sealed {
		if s.controls(dir) || within(resolve(s.Path), resolve(dir)) {
			return dir, true
		}
	}
	// A folder inside one of these is fair to share, but not the whole.
	for _, dir := range []string{"/run", "/tmp", "/var/tmp", "/var/log", "/var/cache"} {
		if s.controls(dir) {
			return dir, true
		}
	}
	return "", false
}

func (s Share) checkHome(home Home) error {
	const risk = "so root on a node could become an admin of the bastion"
	if s.controls(home.Dir) {
		return advice.Problem("share %s holds the home of the admin %s (%s), %s", s.Path, home.User, home.Dir, risk).
			Do("share another folder, or log %s out and move the home with `mkdir -p /var/admins && usermod --move-home --home /var/admins/%[1]s %[1]s`", home.User)
	}
	if dir := resolve(home.Dir); dir != "/" && within(resolve(s.Path), dir) {
		return advice.Problem("share %s lies in the home of the admin %s, %s", s.Path, home.User, risk).Do("move it out with `mv %s /srv/` and share it from there", s.Path)
	}
	for _, name := range []string{".ssh", ".ssh/authorized_keys"} {
		if path := filepath.Join(home.Dir, name); s.controls(path) {
			return advice.Problem("share %s holds the SSH keys of the admin %s, %s", s.Path, home.User, risk).Do("replace the link %s with a copy of what it leads to", path)
		}
	}
	return nil
}
