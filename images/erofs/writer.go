// Package erofs turns the entries of a tar stream into an EROFS file system in
// one pass, without unpacking them.
//
// Every file starts on a block of its own and the metadata comes last, so the
// bytes of a file are the same in every image that holds it. The format is
// described at https://erofs.docs.kernel.org/en/latest/core_ondisk.html.
package erofs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// Limits of one image.
const (
	MaxBytes   = 256 << 30
	MaxEntries = 4_000_000
)

// Writer writes all of an image but its first block, which Finish returns.
type Writer struct {
	body    io.Writer
	blocks  int64 // written so far, the first included
	entries int
	root    *inode

	textACLs []textACL
	accounts map[string]*strings.Builder // the image's passwd and group
}

const maxAccountFile = 16 << 20

// NewWriter starts an image whose second and later blocks go to body.
func NewWriter(body io.Writer) *Writer {
	return &Writer{body: body, blocks: 1, root: newDirectory(), accounts: map[string]*strings.Builder{}}
}

// Add adds one entry, reading the content of a regular file to its end.
func (w *Writer) Add(h *tar.Header, content io.Reader) error {
	if w.entries >= MaxEntries {
		return fmt.Errorf("an image may hold at most %d files", MaxEntries)
	}
	steps, err := split(h.Name)
	if err != nil {
		return err
	}
	if kind := accountFiles[strings.Join(steps, "/")]; kind != "" && h.Size < maxAccountFile {
		w.accounts[kind] = new(strings.Builder)
		content = io.TeeReader(content, w.accounts[kind])
	}
	n, err := w.store(h, content)
	if err != nil {
		return err
	}
	if onlyAsText(h.PAXRecords, "SCHILY.acl.access") || onlyAsText(h.PAXRecords, "SCHILY.acl.default") {
		w.textACLs = append(w.textACLs, textACL{n, h.Name, h.PAXRecords})
	}
	return w.place(steps, n)
}

func (w *Writer) store(h *tar.Header, content io.Reader) (*inode, error) {
	if h.Typeflag == tar.TypeLink {
		return w.root.linkTarget(h.Linkname)
	}
	n, err := newInode(h)
	if err != nil {
		return nil, err
	}
	switch n.mode & unix.S_IFMT {
	case unix.S_IFREG:
		err = w.writeData(n, content, h.Size)
	case unix.S_IFLNK:
		if h.Linkname == "" || len(h.Linkname) >= blockSize {
			return nil, fmt.Errorf("a link's target must have 1 to %d bytes", blockSize-1)
		}
		err = w.writeData(n, strings.NewReader(h.Linkname), int64(len(h.Linkname)))
	}
	return n, err
}

var padding [blockSize]byte

func (w *Writer) writeData(n *inode, data io.Reader, size int64) error {
	if size == 0 {
		return nil
	}
	if size > MaxBytes-w.blocks*blockSize {
		return fmt.Errorf("an image may hold at most %d GiB", MaxBytes>>30)
	}
	n.size, n.location = size, uint32(w.blocks)
	w.blocks += (size + blockSize - 1) / blockSize
	if _, err := io.CopyN(w.body, data, size); err != nil {
		return err
	}
	_, err := w.body.Write(padding[:-size&(blockSize-1)])
	return err
}

// Finish writes the directories and inodes, and returns the first block.
func (w *Writer) Finish() ([]byte, error) {
	for _, acl := range w.textACLs {
		if err := acl.resolve(w.accounts); err != nil {
			return nil, err
		}
	}
	inodes := list(w.root)
	for _, n := range inodes {
		if n.children == nil {
			continue
		}
		entries := encodeDirectory(n)
		if err := w.writeData(n, bytes.NewReader(entries), int64(len(entries))); err != nil {
			return nil, err
		}
	}
	var table inode
	encoded := encodeInodes(inodes)
	if err := w.writeData(&table, bytes.NewReader(encoded), int64(len(encoded))); err != nil {
		return nil, err
	}
	return encodeFirstBlock(len(inodes), uint32(w.blocks), table.location), nil
}
