// Package diff compares two systems by their packages and their files.
package diff

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
)

// Result is what turns one system into another.
type Result struct {
	Packages []Package `json:"packages"`
	Files    []File    `json:"files"`
}

// File is a path that differs.
type File struct {
	Path   string   `json:"path"`
	Change string   `json:"change"`         // added, removed or changed
	What   []string `json:"what,omitempty"` // of a changed one: type, content, mode, owner, attributes
}

// Compare leaves out times, and the paths for which skip is true with all below them.
func Compare(ctx context.Context, before, after System, skip func(path string) bool) (Result, error) {
	packages, err := comparePackages(before, after)
	if err != nil {
		return Result{}, err
	}
	c := comparison{ctx: ctx, before: before, after: after, skip: skip, files: []File{}}
	err = c.directory(".", true, true)
	return Result{packages, c.files}, err
}

type comparison struct {
	ctx           context.Context
	before, after System
	skip          func(string) bool
	files         []File
	blocks        [2][256 << 10]byte
}

func (c *comparison) directory(dir string, inBefore, inAfter bool) error {
	before, beforeErr := list(c.before, dir, inBefore)
	after, afterErr := list(c.after, dir, inAfter)
	if err := errors.Join(beforeErr, afterErr, c.ctx.Err()); err != nil {
		return err
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		full := path.Join(dir, name)
		if c.skip("/" + full) {
			continue
		}
		if err := c.compare(full, before[name], after[name]); err != nil {
			return fmt.Errorf("comparing %q: %w", "/"+full, err)
		}
		if was, is := before[name].isDir(), after[name].isDir(); was || is {
			if err := c.directory(full, was, is); err != nil {
				return err
			}
		}
	}
	return nil
}

func list(s System, dir string, exists bool) (map[string]*entry, error) {
	if !exists {
		return nil, nil
	}
	found, err := fs.ReadDir(s, dir)
	if errors.Is(err, fs.ErrNotExist) { // on a running system, files come and go
		return nil, nil
	}
	entries := map[string]*entry{}
	for _, f := range found {
		e, entryErr := s.describe(path.Join(dir, f.Name()), f)
		if entryErr == nil && e.mode.Type() != fs.ModeSocket { // no archive holds sockets
			entries[f.Name()] = e
		} else if !errors.Is(entryErr, fs.ErrNotExist) {
			err = errors.Join(err, entryErr)
		}
	}
	return entries, err
}

func (c *comparison) compare(name string, before, after *entry) (err error) {
	file := File{Path: "/" + name, Change: "changed"}
	switch {
	case before == nil:
		file.Change = "added"
	case after == nil:
		file.Change = "removed"
	case before.mode.Type() != after.mode.Type():
		file.What = []string{"type"}
	default:
		if file.What, err = c.differences(name, before, after); file.What == nil {
			return err
		}
	}
	c.files = append(c.files, file)
	return err
}

func (c *comparison) differences(name string, before, after *entry) (what []string, err error) {
	same := before.target == after.target
	if before.mode.IsRegular() {
		if same = before.size == after.size; same && !after.untouchedCopyOf(before) {
			same, err = c.sameContent(name)
		}
	}
	for aspect, differs := range map[string]bool{
		"content": !same, "mode": before.mode != after.mode, "owner": before.uid != after.uid || before.gid != after.gid,
		"attributes": !maps.Equal(before.xattrs, after.xattrs),
	} {
		if differs {
			what = append(what, aspect)
		}
	}
	slices.Sort(what)
	return what, err
}

func (c *comparison) sameContent(name string) (bool, error) {
	var files [2]fs.File
	for i, s := range []System{c.before, c.after} {
		f, err := s.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer f.Close()
		files[i] = f
	}
	for {
		var read [2][]byte
		for i, f := range files {
			n, err := io.ReadFull(f, c.blocks[i][:])
			if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				return false, err
			}
			read[i] = c.blocks[i][:n]
		}
		if same := bytes.Equal(read[0], read[1]); !same || len(read[0]) < len(c.blocks[0]) {
			return same, nil
		}
	}
}
