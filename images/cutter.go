package images

import (
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// A changed file takes the others of its piece along, and small pieces compress less well.
const (
	largeFile     = 128 << 10 // shares a piece with no other file
	filesPerPiece = 8         // of smaller files, on average,
	bytesPerPiece = 256 << 10 // or fewer if they add up to this
)

// workers is how many pieces are hashed and compressed at once.
func workers() int { return min(runtime.GOMAXPROCS(0), 16) }

// cutter cuts what is written to it into pieces, and hands each to keep.
type cutter struct {
	keep   func(Piece, []byte) error
	ctx    context.Context // ends when keep fails
	group  *errgroup.Group
	pieces []*Piece // each complete once group is
	buffer *buffer
	used   int
}

func newCutter(ctx context.Context, keep func(Piece, []byte) error) *cutter {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers() + 1)
	return &cutter{keep: keep, ctx: ctx, group: group, buffer: buffers.Get().(*buffer)}
}

// file brackets the writing of one file with cuts. They depend on the file's
// own name and size alone, so that a change elsewhere moves none of them.
func (c *cutter) file(name string, size int64, write func() error) error {
	if size >= largeFile {
		c.cut()
	}
	err := write()
	dice := int64(crc32.ChecksumIEEE([]byte(name)))
	if size >= largeFile || dice%filesPerPiece == 0 || dice>>8%bytesPerPiece < size {
		c.cut()
	}
	return err
}

func (c *cutter) Write(p []byte) (int, error) {
	n, err := c.ReadFrom(bytes.NewReader(p))
	return int(n), err
}

// ReadFrom lets io.Copy read straight into the piece.
func (c *cutter) ReadFrom(r io.Reader) (total int64, err error) {
	for c.ctx.Err() == nil {
		n, err := r.Read(c.buffer[c.used:maxPieceSize])
		total += int64(n)
		if c.used += n; c.used == maxPieceSize {
			c.cut()
		}
		if err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
	}
	return total, context.Cause(c.ctx)
}

func (c *cutter) cut() {
	if c.used == 0 {
		return
	}
	piece, full := &Piece{Size: c.used}, c.buffer
	c.pieces = append(c.pieces, piece)
	c.buffer, c.used = buffers.Get().(*buffer), 0
	c.group.Go(func() error {
		defer buffers.Put(full)
		*piece = pieceOf(full[:piece.Size])
		return c.keep(*piece, full[:piece.Size])
	})
}

// finish waits until every piece is kept.
func (c *cutter) finish() (Blob, error) {
	c.cut()
	err := c.group.Wait()
	blob := make(Blob, len(c.pieces))
	for i, piece := range c.pieces {
		blob[i] = *piece
	}
	return blob, err
}
