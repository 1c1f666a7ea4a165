package images

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"bastionctl/internal/durable"
)

// Progress is how far a fetch has come.
type Progress struct {
	Done     int64 `json:"done"`     // bytes of the image in place
	Total    int64 `json:"total"`    // bytes of the image
	Received int64 `json:"received"` // compressed bytes that crossed the network
}

// Fetch completes an image, taking each piece from the node's own disk if it
// is there and else from the source. Every piece is checked against its hash,
// and a fetch that was cut off goes on where it stopped.
func (c Cache) Fetch(ctx context.Context, source Source, id Hash, report func(Progress)) error {
	if _, err := c.Manifest(id); err == nil {
		return nil
	}
	encoded, err := source.manifest(ctx, id)
	if err != nil {
		return err
	}
	manifest, err := decodeManifest(id, encoded)
	if err != nil {
		return err
	}
	a := &assembly{targets: map[Hash][]place{}, copies: map[Hash]place{}, report: report}
	defer a.close()
	if err := a.plan(c, id, manifest); err != nil {
		return err
	}
	missing, err := a.reuse(ctx)
	if err != nil {
		return err
	}
	if err := a.download(ctx, source, missing); err != nil {
		return err
	}
	if err := durable.SyncAll(string(c)); err != nil {
		return err
	}
	return durable.WriteFile(c.Path(id, manifestFile), encoded, 0o600)
}

type place struct {
	file   *os.File
	offset int64
}

// assembly is an image being put together.
type assembly struct {
	pieces  []Piece          // each once, in file order
	targets map[Hash][]place // where each belongs
	copies  map[Hash]place   // where another image has it
	resumed bool
	files   []*os.File

	mu       sync.Mutex // guards progress, and orders reports
	progress Progress
	report   func(Progress)
}

func (a *assembly) close() {
	for _, f := range a.files {
		f.Close()
	}
}

func (a *assembly) plan(c Cache, id Hash, manifest *Manifest) error {
	others, err := c.list()
	if err != nil {
		return err
	}
	a.resumed = slices.Contains(others, id)
	for _, other := range others {
		a.noteCopies(c, other)
	}
	if err := os.MkdirAll(c.Path(id, ""), 0o700); err != nil {
		return err
	}
	files := manifest.files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		f, err := os.OpenFile(c.Path(id, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		a.files = append(a.files, f)
		a.progress.Total += files[name].Size()
		for offset, piece := range files[name].placed() {
			if a.targets[piece.Hash] == nil {
				a.pieces = append(a.pieces, piece)
			}
			a.targets[piece.Hash] = append(a.targets[piece.Hash], place{f, offset})
		}
	}
	return nil
}

// noteCopies passes over what it cannot read: that is merely fetched again.
func (a *assembly) noteCopies(c Cache, id Hash) {
	manifest, err := c.Manifest(id)
	if err != nil {
		return
	}
	for name, blob := range manifest.files() {
		if f, err := os.Open(c.Path(id, name)); err == nil {
			a.files = append(a.files, f)
			for offset, piece := range blob.placed() {
				a.copies[piece.Hash] = place{f, offset}
			}
		}
	}
}

// reuse places the pieces that the disk has intact, and returns the others.
func (a *assembly) reuse(ctx context.Context) (missing []Piece, err error) {
	var group errgroup.Group
	group.SetLimit(workers())
	found := make([]bool, len(a.pieces))
	for i, piece := range a.pieces {
		from, ok := a.copies[piece.Hash]
		if !ok && !a.resumed {
			continue
		} else if !ok {
			from = a.targets[piece.Hash][0]
		}
		group.Go(func() error {
			scratch := buffers.Get().(*buffer)
			defer buffers.Put(scratch)
			n, _ := from.file.ReadAt(scratch[:min(piece.Size, maxPieceSize)], from.offset) // the hash tells
			if found[i] = ctx.Err() == nil && piece.is(scratch[:n]); !found[i] {
				return ctx.Err()
			}
			return a.put(piece, scratch[:n], 0)
		})
	}
	err = group.Wait()
	for i, piece := range a.pieces {
		if !found[i] {
			missing = append(missing, piece)
		}
	}
	return missing, err
}

func (a *assembly) download(ctx context.Context, source Source, pieces []Piece) (err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * workers())
	take := func(piece Piece, frame *buffer, size int) {
		group.Go(func() error {
			scratch := buffers.Get().(*buffer)
			defer buffers.Put(scratch)
			defer buffers.Put(frame)
			data, err := piece.unpack(frame[:size], scratch)
			if err != nil {
				return err
			}
			return a.put(piece, data, size)
		})
	}
	for batch := range slices.Chunk(pieces, piecesPerRequest) {
		if err = source.frames(ctx, batch, take); err != nil {
			break
		}
	}
	return cmp.Or(group.Wait(), err)
}

func (a *assembly) put(piece Piece, data []byte, received int) error {
	for _, to := range a.targets[piece.Hash] {
		if _, err := to.file.WriteAt(data, to.offset); err != nil {
			return err
		}
		// A hint: the disk works while the network does, instead of after it.
		_ = unix.SyncFileRange(int(to.file.Fd()), to.offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.progress.Done += int64(len(data) * len(a.targets[piece.Hash]))
	a.progress.Received += int64(received)
	a.report(a.progress)
	return nil
}
