package diff

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	goerofs "github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"
)

// System is a root file system.
type System interface {
	fs.FS
	describe(name string, found fs.DirEntry) (*entry, error)
}

type entry struct {
	mode     fs.FileMode
	uid, gid uint32
	size     int64
	target   string // of a link, or a device's number
	xattrs   map[string]string
	modified time.Time
	inode    time.Time // when that last changed, on a running system
}

func (e *entry) isDir() bool { return e != nil && e.mode.IsDir() }

// untouchedCopyOf spares reading what a node runs straight from its image.
// EROFS gives a file one time for both, and nobody can set back an inode's.
func (e *entry) untouchedCopyOf(original *entry) bool {
	return e.inode.Equal(original.modified) && e.modified.Equal(original.modified)
}

// Image is an EROFS file system, as go-erofs opens it.
func Image(root fs.FS) System { return image{root} }

type image struct{ fs.FS }

func (i image) describe(name string, found fs.DirEntry) (*entry, error) {
	info, err := found.Info()
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*goerofs.Stat)
	e := &entry{mode: stat.Mode, uid: stat.UID, gid: stat.GID, size: stat.Size, xattrs: map[string]string{}, modified: info.ModTime()}
	for name, value := range stat.Xattrs {
		if strings.HasPrefix(name, "system.posix_acl_") {
			name = strings.TrimSuffix(name, ".") // which go-erofs adds
		}
		e.xattrs[name] = value
	}
	return e, e.readTarget(i.FS, name, uint64(stat.Rdev))
}

func (e *entry) readTarget(root fs.FS, name string, device uint64) (err error) {
	if e.mode&fs.ModeSymlink != 0 {
		e.target, err = fs.ReadLink(root, name)
	} else if e.mode&fs.ModeDevice != 0 {
		e.target = fmt.Sprint(device)
	}
	return err
}

// Directory is a system on this machine. Unlike os.DirFS it takes names that are not UTF-8.
type Directory string

func (d Directory) path(name string) string { return filepath.Join(string(d), name) }

// Open implements fs.FS.
func (d Directory) Open(name string) (fs.File, error) { return os.Open(d.path(name)) }

// ReadLink implements fs.ReadLinkFS.
func (d Directory) ReadLink(name string) (string, error) { return os.Readlink(d.path(name)) }

// Lstat implements fs.ReadLinkFS.
func (d Directory) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(d.path(name)) }

func (d Directory) describe(name string, found fs.DirEntry) (*entry, error) {
	info, err := found.Info()
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &entry{mode: info.Mode(), uid: stat.Uid, gid: stat.Gid, size: stat.Size, modified: info.ModTime(), inode: time.Unix(stat.Ctim.Unix())}
	e.xattrs, err = readXattrs(d.path(name))
	return e, errors.Join(err, e.readTarget(d, name, stat.Rdev))
}

func readXattrs(path string) (map[string]string, error) {
	if size, err := unix.Llistxattr(path, nil); size <= 0 {
		return nil, err
	}
	scratch := make([]byte, 64<<10) // the kernel's limit
	size, err := unix.Llistxattr(path, scratch)
	xattrs := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(scratch[:max(size, 0)]), func(r rune) bool { return r == 0 }) {
		size, getErr := unix.Lgetxattr(path, name, scratch)
		xattrs[name], err = string(scratch[:max(size, 0)]), errors.Join(err, getErr)
	}
	return xattrs, err
}
