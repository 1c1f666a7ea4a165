package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"bastionctl/internal/durable"
)

// Progress is how far a fetch has come.
type Progress struct {
	Done     int64 `json:"done"`     // bytes of the image in place
	Total    int64 `json:"total"`    // bytes of the image
	Missing  int64 `json:"missing"`  // bytes of the pieces that have yet to cross the network
	Received int64 `json:"received"` // compressed bytes that crossed it
}

// Fetcher brings images into a node's cache, and passes them on as they come.
type Fetcher struct {
	Relay  *Relay
	Route  *Route
	Rate   int64 // in bytes a second, or 0 for no limit
	Report func(Progress)
}

// Fetch completes an image, taking each piece from the node's own disk if it is
// there and else from the route. Every piece is checked against its hash, even
// in an image that is there already. So a fetch that was cut off goes on where
// it stopped, and one that is repeated mends what the disk has damaged.
func (f Fetcher) Fetch(ctx context.Context, id Hash) error {
	f.Route.forgive()
	cache := f.Relay.Cache
	encoded, _ := os.ReadFile(cache.Path(id, manifestFile)) // the hash tells
	manifest, err := decodeManifest(id, encoded)
	if err != nil {
		if encoded, err = f.Route.Bastion.manifest(ctx, id); err != nil {
			return blameStore(err)
		}
		if manifest, err = decodeManifest(id, encoded); err != nil {
			return err
		}
	}
	a := &assembly{Fetcher: f, targets: map[Hash][]place{}, copies: map[Hash]place{}}
	a.limiter = rate.NewLimiter(cmp.Or(rate.Limit(f.Rate), rate.Inf), 4*partSize)
	defer a.close()
	if err := a.plan(cache, id, manifest); err != nil {
		return err
	}
	a.offer = newOffer(cache, id, manifest, a.pieces)
	f.Relay.offer(a.offer)
	if err := a.fill(ctx); err != nil {
		f.Relay.Forget()
		a.offer.abandon()
		return err
	}
	if err := durable.SyncAll(string(cache)); err != nil {
		return err
	}
	return durable.WriteFile(cache.Path(id, manifestFile), encoded, 0o600)
}

type place struct {
	file   *os.File
	offset int64
}

// assembly is an image being put together.
type assembly struct {
	Fetcher
	limiter *rate.Limiter
	offer   *offer
	pieces  []Piece          // each once, in file order
	targets map[Hash][]place // where each belongs
	copies  map[Hash]place   // where another image has it
	resumed bool
	files   []*os.File

	mu       sync.Mutex // guards progress, and orders reports
	progress Progress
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
		if other != id {
			a.noteCopies(c, other)
		}
	}
	if err := os.MkdirAll(c.Path(id, ""), 0o700); err != nil {
		return err
	}
	var needed int64
	files := manifest.files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		f, err := os.OpenFile(c.Path(id, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		a.files = append(a.files, f)
		var stat unix.Stat_t
		if err := errors.Join(f.Truncate(files[name].Size()), unix.Fstat(int(f.Fd()), &stat)); err != nil {
			return err
		}
		needed += a.noteTargets(f, files[name]) - stat.Blocks*512
	}
	return checkRoom(string(c), needed)
}

// noteTargets returns how much of the disk the file takes.
func (a *assembly) noteTargets(f *os.File, blob Blob) (size int64) {
	a.progress.Total += blob.Size()
	for offset, piece := range blob.placed() {
		if a.targets[piece.Hash] == nil {
			a.pieces = append(a.pieces, piece)
		}
		a.targets[piece.Hash] = append(a.targets[piece.Hash], place{f, offset})
		if piece != hole() {
			size += int64(piece.Size)
		}
	}
	return size
}

// checkRoom fails a fetch that would fill the disk under people's jobs, before it does.
func checkRoom(dir string, needed int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	if free := int64(disk.Bfree) * disk.Bsize; needed > free {
		return fmt.Errorf("%w: the image needs %d MB more, and the node's disk has %d MB", unix.ENOSPC, needed/1e6, free/1e6)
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

// fill has the disk and the network work at the same time. Then it downloads
// what the disk should have had, and did not.
func (a *assembly) fill(ctx context.Context) error {
	var near, far []Piece
	for _, piece := range a.pieces {
		if a.copies[piece.Hash].file != nil || a.resumed || piece == hole() {
			near = append(near, piece)
		} else {
			far = append(far, piece)
		}
	}
	a.advance(func(progress *Progress) { progress.Missing = Blob(far).Size() })
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(workers() + 1)
	group.Go(func() error { return a.download(groupCtx, far) })
	for _, piece := range near {
		group.Go(func() error {
			if err := groupCtx.Err(); err != nil {
				return err
			}
			return a.reuse(piece)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return a.download(ctx, near)
}

// reuse places a piece if the disk has it intact.
func (a *assembly) reuse(piece Piece) error {
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	lacking := a.targets[piece.Hash]
	if a.resumed || piece == hole() {
		lacking = slices.DeleteFunc(slices.Clone(lacking), func(at place) bool { _, ok := piece.readFrom(at, scratch); return ok })
	}
	var data []byte
	if found := len(lacking) == 0; !found {
		if data, found = piece.readFrom(a.copies[piece.Hash], scratch); !found {
			a.advance(func(progress *Progress) { progress.Missing += int64(piece.Size) })
			return nil
		}
	}
	if err := a.put(piece, data, lacking); err != nil {
		return err
	}
	a.offer.copied(piece.Hash)
	return nil
}

func (p Piece) readFrom(at place, into *buffer) (data []byte, intact bool) {
	n, _ := at.file.ReadAt(into[:min(p.Size, maxPieceSize)], at.offset) // the hash tells, also if there is no file
	return into[:n], p.is(into[:n])
}

// put writes a piece to the places that lack it, and counts it as done in all.
func (a *assembly) put(piece Piece, data []byte, places []place) error {
	for _, to := range places {
		if _, err := to.file.WriteAt(data, to.offset); err != nil {
			return err
		}
		// A hint: the disk works while the network does, instead of after it.
		_ = unix.SyncFileRange(int(to.file.Fd()), to.offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
	}
	a.advance(func(progress *Progress) { progress.Done += int64(piece.Size * len(a.targets[piece.Hash])) })
	return nil
}

func (a *assembly) advance(change func(*Progress)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.progress)
	a.Report(a.progress)
}
