package images

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"

	goerofs "github.com/erofs/go-erofs"
)

// Store keeps the bastion's images: a file for each manifest, and a zstd frame
// for each piece, however many images share it.
type Store struct {
	dir    string
	pieces pieceDir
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
	return &Store{dir: dir, pieces: pieceDir(filepath.Join(dir, "pieces"))}, nil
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

// Root returns the files of an image.
func (s *Store) Root(id Hash) (fs.FS, error) {
	manifest, err := s.Manifest(id)
	if err != nil {
		return nil, err
	}
	return goerofs.Open(s.Open(manifest.Root))
}

// pieceDir is a directory of frames, each named by the hash of its piece.
type pieceDir string

func (dir pieceDir) path(hash Hash) string { return filepath.Join(string(dir), hash.String()) }

func (dir pieceDir) frame(hash Hash, into *buffer) ([]byte, error) {
	f, err := os.Open(dir.path(hash))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("piece %.12s: %w", hash, ErrDamaged)
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	n, err := f.ReadAt(into[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return into[:n], nil
}

func (dir pieceDir) read(piece Piece, into *buffer) ([]byte, error) {
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	frame, err := dir.frame(piece.Hash, scratch)
	if err != nil {
		return nil, err
	}
	return piece.unpack(frame, into)
}

// holds reports whether the stored piece unpacks to data.
func (dir pieceDir) holds(hash Hash, data []byte, scratch *buffer) bool {
	frame, err := dir.frame(hash, scratch)
	if err != nil {
		return false
	}
	into := buffers.Get().(*buffer)
	defer buffers.Put(into)
	stored, err := decoder().DecodeAll(frame, into[:0])
	return err == nil && bytes.Equal(stored, data)
}

func (dir pieceDir) open(blob Blob) *io.SectionReader {
	r := &blobReader{dir: dir, blob: blob}
	for offset := range blob.placed() {
		r.offsets = append(r.offsets, offset)
	}
	return io.NewSectionReader(r, 0, blob.Size())
}

// blobReader reads a blob at random, for one goroutine.
type blobReader struct {
	dir     pieceDir
	blob    Blob
	offsets []int64
	recent  []unpacked // the latest last: walking a path goes to and fro between a few pieces
}

type unpacked struct {
	index  int
	buffer *buffer
	data   []byte
}

const recentPieces = 16

func (r *blobReader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		i := sort.Search(len(r.offsets), func(i int) bool { return r.offsets[i] > at }) - 1
		data, err := r.piece(i)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], data[at-r.offsets[i]:])
	}
	return n, nil
}

func (r *blobReader) piece(index int) (data []byte, err error) {
	at := slices.IndexFunc(r.recent, func(u unpacked) bool { return u.index == index })
	if at < 0 && len(r.recent) < recentPieces {
		r.recent = slices.Insert(r.recent, 0, unpacked{index: -1, buffer: new(buffer)})
	}
	at = max(at, 0)
	u := r.recent[at]
	if u.index != index {
		r.recent[at].index = -1
		if u.data, err = r.dir.read(r.blob[index], u.buffer); err != nil {
			return nil, err
		}
		u.index = index
	}
	r.recent = append(slices.Delete(r.recent, at, at+1), u)
	return u.data, nil
}
