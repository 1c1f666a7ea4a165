package images

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// The options are constants, so neither constructor can fail. Frames carry no
// checksum because every piece is checked against its hash.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(maxPieceSize), zstd.WithEncoderConcurrency(workers()))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxPieceSize), zstd.WithDecoderConcurrency(workers()))
		return d
	})
)

// buffer holds a piece, or its frame, which is a little longer if the piece is noise.
type buffer [maxPieceSize + 1024]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// ErrDamaged means that the bastion's store lacks a piece or holds wrong bytes for it.
var ErrDamaged = errors.New("damaged in the bastion's store: import the image again to repair it")

// unpack returns the bytes of a piece, given its frame.
func (p Piece) unpack(frame []byte, into *buffer) ([]byte, error) {
	data, err := decoder().DecodeAll(frame, into[:0])
	if err != nil || !p.is(data) {
		return nil, fmt.Errorf("piece %.12s: %w", p.Hash, ErrDamaged)
	}
	return data, nil
}

func (p Piece) is(data []byte) bool {
	return pieceOf(data) == p
}

var zeros [maxPieceSize]byte

// hole is the piece that is all zeros. A node leaves it unwritten, so a sparse file takes no room there.
var hole = sync.OnceValue(func() Piece { return Piece{sha256.Sum256(zeros[:]), len(zeros)} })

func pieceOf(data []byte) Piece {
	if bytes.Equal(data, zeros[:]) {
		return hole()
	}
	return Piece{sha256.Sum256(data), len(data)}
}

// maxDictionary is twice what `xz -9` uses.
const maxDictionary = 128 << 20

// decompress reads an archive or a kernel module: plain, gzip, xz or zstd.
func decompress(source io.Reader) (io.ReadCloser, error) {
	r := bufio.NewReaderSize(source, 256<<10)
	magic, _ := r.Peek(6) // a read error comes back at the next read
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		plain, err := xz.NewReader(r, maxDictionary)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(r)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
