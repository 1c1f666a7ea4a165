package images

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
)

// Store keeps the bastion's images: a file for each manifest, and a zstd frame
// for each piece, however many images share it.
type Store struct {
	dir    string
	pieces pieceDirs
}

// OpenStore opens the store in dir, and clears away imports that were cut off.
func OpenStore(dir string) (*Store, error) {
	if err := os.RemoveAll(filepath.Join(dir, "incoming")); err != nil {
		return nil, err
	}
	for _, sub := range []string{"incoming", "manifests", "pieces"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("opening the image store: %w", err)
		}
	}
	return &Store{dir: dir, pieces: pieceDirs{filepath.Join(dir, "pieces")}}, nil
}

func (s *Store) manifestPath(id Hash) string {
	return filepath.Join(s.dir, "manifests", id.String())
}

// Manifest returns the description of an image.
func (s *Store) Manifest(id Hash) (*Manifest, error) {
	return readManifest(id, s.manifestPath(id))
}

func readManifest(id Hash, path string) (*Manifest, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decodeManifest(id, data)
}

// Open returns a file of an image, checked as it is read.
func (s *Store) Open(blob Blob) *io.SectionReader { return s.pieces.open(blob) }

// pieceDirs are the directories in which a piece is looked for, in order.
type pieceDirs []string

func (dirs pieceDirs) frame(hash Hash, into *buffer) ([]byte, error) {
	for _, dir := range dirs {
		f, err := os.Open(filepath.Join(dir, hash.String()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		n, err := f.ReadAt(into[:], 0)
		f.Close()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		return into[:n], nil
	}
	return nil, fmt.Errorf("piece %.12s: %w", hash, ErrDamaged)
}

func (dirs pieceDirs) read(piece Piece, into *buffer) ([]byte, error) {
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	frame, err := dirs.frame(piece.Hash, scratch)
	if err != nil {
		return nil, err
	}
	return piece.unpack(frame, into)
}

// holds reports whether the stored piece unpacks to data.
func (dirs pieceDirs) holds(hash Hash, data []byte, scratch *buffer) bool {
	frame, err := dirs.frame(hash, scratch)
	if err != nil {
		return false
	}
	into := buffers.Get().(*buffer)
	defer buffers.Put(into)
	stored, err := decoder().DecodeAll(frame, into[:0])
	return err == nil && bytes.Equal(stored, data)
}

func (dirs pieceDirs) open(blob Blob) *io.SectionReader {
	r := &blobReader{dirs: dirs, blob: blob, recent: map[int][]byte{}}
	for offset := range blob.placed() {
		r.offsets = append(r.offsets, offset)
	}
	return io.NewSectionReader(r, 0, blob.Size())
}

// blobReader reads a blob at random, for one goroutine.
type blobReader struct {
	dirs    pieceDirs
	blob    Blob
	offsets []int64
	recent  map[int][]byte // by index: walking a path goes to and fro between a few pieces
}

const recentPieces = 8

func (r *blobReader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		i := sort.Search(len(r.offsets), func(i int) bool { return r.offsets[i] > at }) - 1
		if r.recent[i] == nil {
			if len(r.recent) == recentPieces {
				clear(r.recent)
			}
			if r.recent[i], err = r.dirs.read(r.blob[i], new(buffer)); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], r.recent[i][at-r.offsets[i]:])
	}
	return n, nil
}
