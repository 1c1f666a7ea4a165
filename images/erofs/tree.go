package erofs

import (
	"archive/tar"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxNameLength = 255
	maxDepth      = 2048 // what PATH_MAX allows
)

// inode is a file of any type. Hard links are several names for one inode.
type inode struct {
	mode     uint16
	uid, gid uint32
	mtime    time.Time
	size     int64
	location uint32 // first block, or device number
	xattrs   []byte
	children map[string]*inode // directories only

	// Set once the tree is complete.
	number uint64
	links  uint32
	parent *inode
}

func newDirectory() *inode {
	return &inode{mode: unix.S_IFDIR | 0o755, mtime: time.Unix(0, 0), children: map[string]*inode{}}
}

var fileTypes = map[byte]uint16{
	tar.TypeReg:       unix.S_IFREG,
	tar.TypeGNUSparse: unix.S_IFREG,
	tar.TypeDir:       unix.S_IFDIR,
	tar.TypeSymlink:   unix.S_IFLNK,
	tar.TypeChar:      unix.S_IFCHR,
	tar.TypeBlock:     unix.S_IFBLK,
	tar.TypeFifo:      unix.S_IFIFO,
}

func newInode(h *tar.Header) (*inode, error) {
	fileType, ok := fileTypes[h.Typeflag]
	if !ok {
		return nil, fmt.Errorf("unsupported entry type %q", h.Typeflag)
	}
	if h.Uid < 0 || h.Uid > math.MaxUint32 || h.Gid < 0 || h.Gid > math.MaxUint32 {
		return nil, fmt.Errorf("owner %d:%d is out of range", h.Uid, h.Gid)
	}
	xattrs, err := encodeXattrs(h.PAXRecords)
	if err != nil {
		return nil, err
	}
	n := &inode{mode: fileType | uint16(h.Mode&0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid), mtime: h.ModTime, xattrs: xattrs}
	switch fileType {
	case unix.S_IFDIR:
		n.children = map[string]*inode{}
	case unix.S_IFCHR, unix.S_IFBLK:
		n.location = uint32(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor)))
	}
	return n, nil
}

// split returns the steps from the root to an entry: none for the root itself.
func split(name string) ([]string, error) {
	var steps []string
	for step := range strings.SplitSeq(name, "/") {
		switch {
		case step == "..":
			return nil, errors.New("the path leads out of the image")
		case len(step) > maxNameLength:
			return nil, fmt.Errorf("a name is longer than %d bytes", maxNameLength)
		case step != "" && step != ".":
			steps = append(steps, step)
		}
	}
	if len(steps) > maxDepth {
		return nil, fmt.Errorf("the path is more than %d levels deep", maxDepth)
	}
	return steps, nil
}

// linkTarget finds the file that a hard link names.
func (dir *inode) linkTarget(name string) (*inode, error) {
	steps, err := split(name)
	if err != nil {
		return nil, err
	}
	found := dir
	for _, step := range steps {
		if found = found.children[step]; found == nil {
			return nil, fmt.Errorf("hard link to %q, which the archive does not hold", name)
		}
	}
	if found.children != nil {
		return nil, fmt.Errorf("hard link to the directory %q", name)
	}
	return found, nil
}

// place puts n at a path. As in tar, a later entry replaces an earlier one,
// and a directory that is listed again keeps its contents.
func (w *Writer) place(steps []string, n *inode) error {
	if len(steps) == 0 {
		if n.children == nil {
			return errors.New("the root is not a directory")
		}
		n.children, w.root = w.root.children, n
		return nil
	}
	dir, last := w.root, steps[len(steps)-1]
	for _, step := range steps[:len(steps)-1] {
		if dir.children[step] == nil {
			dir.children[strings.Clone(step)] = newDirectory()
			w.entries++
		}
		if dir = dir.children[step]; dir.children == nil {
			return fmt.Errorf("%q is not a directory", step)
		}
	}
	if old := dir.children[last]; old != nil && old.children != nil && n.children != nil {
		n.children = old.children
	}
	dir.children[strings.Clone(last)] = n // or it would keep the whole path in memory
	w.entries++
	return nil
}

// list returns each inode once, root first, having counted its links and
// numbered it by its place in the inode table.
func list(root *inode) []*inode {
	root.parent, root.links = root, 1
	inodes := []*inode{root}
	next := uint64(rootNumber)
	for i := 0; i < len(inodes); i++ {
		n := inodes[i]
		n.number = next
		next += uint64(inodeSize+len(n.xattrs)+slotSize-1) / slotSize
		if n.children != nil {
			n.links++ // its "."
		}
		for _, name := range slices.Sorted(maps.Keys(n.children)) {
			child := n.children[name]
			if child.links++; child.links == 1 {
				inodes = append(inodes, child)
			}
			if child.children != nil {
				child.parent = n
				n.links++ // the child's ".."
			}
		}
	}
	return inodes
}
