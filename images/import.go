package images

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	goerofs "github.com/erofs/go-erofs"

	"bastionctl/images/erofs"
	"bastionctl/internal/durable"
)

// Draft is an image that has passed its checks but is not yet in the store.
type Draft struct {
	ID       Hash
	Manifest *Manifest

	store   *Store
	dir     pieceDir
	kept    sync.Map
	encoded []byte
}

// Import reads a tar archive of a root file system. Nothing is unpacked, so no
// entry can touch the bastion's own files. The caller must Close the draft.
func (s *Store) Import(ctx context.Context, archive io.Reader) (*Draft, error) {
	dir, err := os.MkdirTemp(filepath.Join(s.dir, "incoming"), "")
	if err != nil {
		return nil, err
	}
	d := &Draft{store: s, dir: pieceDir(dir), Manifest: &Manifest{Format: manifestFormat}}
	if err := d.fill(ctx, archive); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Draft) fill(ctx context.Context, archive io.Reader) (err error) {
	m := d.Manifest
	if m.Root, err = d.addRoot(ctx, archive); err != nil {
		return err
	}
	root, err := goerofs.Open(d.dir.open(m.Root))
	if err != nil {
		return err
	}
	kernel, err := check(root)
	if err != nil {
		return err
	}
	m.KernelVersion = kernel.version
	if m.KernelArgs, err = readArgs(root); err != nil {
		return err
	}
	if m.Kernel, err = d.add(ctx, func(c *cutter) error { return copyFile(c, root, kernel.file) }); err != nil {
		return err
	}
	if m.Initramfs, err = d.add(ctx, func(c *cutter) error { return writeInitramfs(c, root, kernel.modules) }); err != nil {
		return err
	}
	d.encoded, err = json.Marshal(m)
	d.ID = sha256.Sum256(d.encoded)
	return err
}

func (d *Draft) add(ctx context.Context, write func(*cutter) error) (Blob, error) {
	c := newCutter(ctx, d.keep)
	writeErr := write(c)
	blob, err := c.finish()
	if err != nil {
		return nil, fmt.Errorf("storing the image: %w", err)
	}
	return blob, writeErr
}

// keep stores a piece unless the store has it whole, so importing an image
// again repairs it.
func (d *Draft) keep(piece Piece, data []byte) error {
	if _, twice := d.kept.LoadOrStore(piece.Hash, true); twice {
		return nil
	}
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	path := d.dir.path(piece.Hash)
	// The link keeps the piece even if the image that has it is removed meanwhile.
	if os.Link(d.store.pieces.path(piece.Hash), path) == nil {
		if d.dir.holds(piece.Hash, data, scratch) {
			return nil
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return os.WriteFile(path, encoder().EncodeAll(data, scratch[:0]), 0o600)
}

func (d *Draft) addRoot(ctx context.Context, archive io.Reader) (Blob, error) {
	plain, err := decompress(archive)
	if err != nil {
		return nil, fmt.Errorf("reading the archive: %w", err)
	}
	defer plain.Close()
	var firstBlock []byte
	body, err := d.add(ctx, func(c *cutter) (err error) {
		fs := erofs.NewWriter(c)
		if err := convert(plain, fs, c); err != nil {
			return err
		}
		c.cut()
		firstBlock, err = fs.Finish()
		return err
	})
	if err != nil {
		return nil, err
	}
	head := pieceOf(firstBlock)
	return slices.Insert(body, 0, head), d.keep(head, firstBlock)
}

var errCutShort = errors.New("the archive is cut short: copy or pack it again")

func convert(plain io.Reader, fs *erofs.Writer, c *cutter) error {
	counted := &countingReader{Reader: plain}
	entries := tar.NewReader(counted)
	for first := true; ; first = false {
		before := counted.n
		h, err := entries.Next()
		switch {
		case first && (errors.Is(err, io.EOF) || errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
			return errors.New("this is not a tar archive of a root file system (plain, gzip, xz or zstd)")
		case errors.Is(err, io.EOF) && counted.n-before >= tarBlock:
			// Checksums and a sender's failure show only at the very end.
			_, err := io.Copy(io.Discard, plain)
			return err
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return errCutShort // package tar does not insist on the closing blocks
		case err != nil:
			return fmt.Errorf("reading the archive: %w", err)
		case h.Typeflag == tar.TypeXGlobalHeader || isIdentity(h):
			continue
		}
		err = c.file(path.Clean("/"+h.Name), h.Size, func() error { return fs.Add(h, entries) })
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return errCutShort
		} else if err != nil {
			return fmt.Errorf("%q in the archive: %w", h.Name, err)
		}
	}
}

const tarBlock = 512

// isIdentity reports whether an entry would make all nodes the same machine,
// or have systemd take them for containers.
func isIdentity(h *tar.Header) bool {
	private := func(name string) bool {
		name = path.Clean("/" + name)
		return strings.HasPrefix(name, "/etc/ssh/ssh_host_") ||
			slices.Contains([]string{"/etc/machine-id", "/var/lib/dbus/machine-id", "/var/lib/systemd/random-seed", "/.dockerenv"}, name)
	}
	return private(h.Name) || h.Typeflag == tar.TypeLink && private(h.Linkname)
}

type countingReader struct {
	io.Reader
	n int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.n += int64(n)
	return n, err
}

// Commit puts the image in the store, durably.
func (d *Draft) Commit() error {
	fresh, err := os.ReadDir(string(d.dir))
	if err != nil {
		return err
	}
	if err := durable.SyncAll(string(d.dir)); err != nil {
		return err
	}
	for _, piece := range fresh {
		if err := os.Rename(filepath.Join(string(d.dir), piece.Name()), filepath.Join(string(d.store.pieces), piece.Name())); err != nil {
			return err
		}
	}
	if err := durable.WriteFile(d.store.manifestPath(d.ID), d.encoded, 0o600); err != nil {
		return err
	}
	return durable.SyncAll(string(d.dir))
}

// Close drops whatever was not committed.
func (d *Draft) Close() error { return os.RemoveAll(string(d.dir)) }
