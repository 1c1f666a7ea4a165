package oci

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// The library's own flattening goes from the top layer down, which breaks a
// hard link whose target a later layer replaces. This goes as a runtime does;
// see "Applying Changesets" in the OCI image specification's layer.md.

const (
	whiteout       = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	maxLinks       = 40   // that one path may pass through, as in Linux
	maxPath        = 4096 // likewise
)

// file may have several names.
type file struct {
	header *tar.Header
	offset int64 // of its content, in the spool
}

// entry is one name.
type entry struct {
	*file
	layer    int               // the last that listed it, or anything below it
	children map[string]*entry // nil unless it is a directory
}

type tree struct {
	root  *entry
	layer int // the one being applied
}

func newTree() *tree { return &tree{root: newDirectory()} }

func newDirectory() *entry {
	return &entry{file: &file{header: &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}}, children: map[string]*entry{}}
}

func (t *tree) add(h *tar.Header, offset int64) error {
	if slices.Contains(strings.Split(h.Name, "/"), "..") {
		return errors.New("the path leads out of the image")
	}
	if len(h.Name) > maxPath {
		return fmt.Errorf("the path is longer than %d bytes", maxPath)
	}
	parent, name := path.Split(path.Clean("/" + h.Name))
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if name == "" {
		if h.Typeflag != tar.TypeDir {
			return errors.New("the root is not a directory")
		}
		t.root.header = h
		return nil
	}
	hidden, hides := strings.CutPrefix(name, whiteout)
	dir, err := t.directory(parent, !hides)
	switch {
	case hides && err != nil:
		return nil //nolint:nilerr // there is nothing there to hide
	case err != nil:
		return err
	case name == opaqueWhiteout:
		t.hide(dir, slices.Collect(maps.Keys(dir.children))...)
	case hides:
		t.hide(dir, hidden)
	default:
		return t.put(dir, name, &file{h, offset})
	}
	return nil
}

func (t *tree) put(dir *entry, name string, f *file) (err error) {
	e := &entry{file: f, layer: t.layer}
	switch old := dir.children[name]; {
	case f.header.Typeflag == tar.TypeLink:
		e.file, err = t.linkTarget(f.header.Linkname)
	case f.header.Typeflag == tar.TypeDir && old != nil && old.children != nil:
		e.children = old.children
	case f.header.Typeflag == tar.TypeDir:
		e.children = map[string]*entry{}
	}
	if err == nil {
		dir.children[name] = e
	}
	return err
}

func (t *tree) linkTarget(name string) (*file, error) {
	parent, base := path.Split(path.Clean("/" + name))
	dir, err := t.directory(parent, false)
	if err != nil || dir.children[base] == nil || dir.children[base].children != nil {
		return nil, fmt.Errorf("hard link to %q, which is no file of the image", name)
	}
	return dir.children[base].file, nil
}

// hide removes what lower layers put there. A whiteout never hides its own layer.
func (t *tree) hide(dir *entry, names ...string) {
	for _, name := range names {
		if e := dir.children[name]; e != nil && e.layer == t.layer {
			t.hide(e, slices.Collect(maps.Keys(e.children))...)
		} else {
			delete(dir.children, name)
		}
	}
}

// directory follows symbolic links, such as /lib, without leaving the tree.
// To write, it makes the directories that are missing.
func (t *tree) directory(name string, write bool) (*entry, error) {
	trail, steps := []*entry{t.root}, strings.Split(name, "/")
	for links := 0; len(steps) > 0; {
		dir, step := trail[len(trail)-1], steps[0]
		steps = steps[1:]
		switch e := dir.children[step]; {
		case step == "" || step == ".":
		case step == "..":
			trail = trail[:max(len(trail)-1, 1)]
		case e == nil && write:
			dir.children[step] = newDirectory()
			trail = append(trail, dir.children[step])
		case e != nil && e.children != nil:
			trail = append(trail, e)
		case e != nil && e.header.Typeflag == tar.TypeSymlink && links < maxLinks:
			if links++; path.IsAbs(e.header.Linkname) {
				trail = trail[:1]
			}
			steps = append(strings.Split(e.header.Linkname, "/"), steps...)
		default:
			return nil, fmt.Errorf("%q is not a directory", step)
		}
		if len(trail) > maxPath/2 {
			return nil, fmt.Errorf("the path is longer than %d bytes", maxPath)
		}
	}
	if write {
		for _, e := range trail {
			e.layer = t.layer
		}
	}
	return trail[len(trail)-1], nil
}

func (t *tree) write(spool io.ReaderAt, archive io.Writer) error {
	buffered := bufio.NewWriterSize(archive, 256<<10)
	w := treeWriter{tar.NewWriter(buffered), spool, map[*file]string{}, make([]byte, 256<<10)}
	if err := w.write(".", t.root); err != nil {
		return err
	}
	return errors.Join(w.archive.Close(), buffered.Flush())
}

type treeWriter struct {
	archive *tar.Writer
	spool   io.ReaderAt
	written map[*file]string // by its first name
	buffer  []byte
}

func (w treeWriter) write(name string, e *entry) error {
	h := *e.header
	h.Name, h.Format = name, tar.FormatPAX
	if first, ok := w.written[e.file]; ok {
		h.Typeflag, h.Linkname = tar.TypeLink, first
	} else if w.written[e.file] = name; h.Typeflag == tar.TypeGNUSparse {
		h.Typeflag = tar.TypeReg // the reader has filled the holes
	}
	if h.Typeflag != tar.TypeReg {
		h.Size = 0
	}
	if err := w.archive.WriteHeader(&h); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	if _, err := io.CopyBuffer(w.archive, io.NewSectionReader(w.spool, e.offset, h.Size), w.buffer); err != nil {
		return err
	}
	for _, child := range slices.Sorted(maps.Keys(e.children)) {
		if err := w.write(name+"/"+child, e.children[child]); err != nil {
			return err
		}
	}
	return nil
}
