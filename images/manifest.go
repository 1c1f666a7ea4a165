// Package images builds, imports, checks, stores and transfers node images.
//
// An image is three files: a root file system, a kernel and an initramfs. Each
// is a list of pieces named by their hash, and the image is named by the hash
// of that list. The bastion keeps pieces (Store); a node keeps files (Cache).
package images

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
)

const (
	manifestFormat  = 1
	maxPieceSize    = 1 << 20
	maxManifestSize = 256 << 20
)

// Hash is the SHA-256 of a piece or of a manifest.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// IsZero reports whether h names nothing.
func (h Hash) IsZero() bool { return h == Hash{} }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return fmt.Errorf("a hash has %d digits, not %d", hex.EncodedLen(len(h)), len(text))
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// Piece is a run of at most 1 MiB of a file.
type Piece struct {
	Hash Hash `json:"hash"`
	Size int  `json:"size"`
}

// Blob is a file, as the pieces that make it up.
type Blob []Piece

// Size returns the file's length.
func (b Blob) Size() (size int64) {
	for _, piece := range b {
		size += int64(piece.Size)
	}
	return size
}

// placed yields each piece with its offset in the file.
func (b Blob) placed() iter.Seq2[int64, Piece] {
	return func(yield func(int64, Piece) bool) {
		var offset int64
		for _, piece := range b {
			if !yield(offset, piece) {
				return
			}
			offset += int64(piece.Size)
		}
	}
}

// Manifest describes an image.
type Manifest struct {
	Format        int    `json:"format"`
	KernelVersion string `json:"kernel_version"`
	KernelArgs    string `json:"kernel_args,omitempty"`
	Root          Blob   `json:"root"`
	Kernel        Blob   `json:"kernel"`
	Initramfs     Blob   `json:"initramfs"` // without init: see InitArchive
}

func (m *Manifest) pieces() []Piece { return slices.Concat(m.Root, m.Kernel, m.Initramfs) }

// BootID is the same for two images, each with its kernel arguments, if the kernel of one can run the other.
func (m *Manifest) BootID(args string) string {
	sum := sha256.New()
	for _, piece := range m.Kernel {
		sum.Write(piece.Hash[:])
	}
	sum.Write([]byte(args))
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

func decodeManifest(id Hash, data []byte) (*Manifest, error) {
	if sha256.Sum256(data) != id {
		return nil, fmt.Errorf("the manifest of image %.12s is %w", id, ErrDamaged)
	}
	var m Manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, fmt.Errorf("reading the manifest of image %.12s: %w", id, err)
	}
	if m.Format != manifestFormat {
		return nil, fmt.Errorf("image %.12s has format %d, which needs a newer bastionctl", id, m.Format)
	}
	return &m, nil
}
