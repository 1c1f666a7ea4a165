package images

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Keep removes every image but those given, and returns the bytes that this
// frees. No draft may be committed meanwhile. An import that is under way loses
// nothing, since its draft holds a link to each piece that it counts on.
func (s *Store) Keep(keep []Hash) (freed int64, err error) {
	needed := map[string]bool{}
	for _, id := range keep {
		manifest, err := s.Manifest(id)
		if err != nil {
			// Pieces that may be this image's must not pass for unused.
			return 0, fmt.Errorf("no space is freed until the damaged image is imported again or removed: %w", err)
		}
		needed[id.String()] = true
		for _, piece := range manifest.pieces() {
			needed[piece.Hash.String()] = true
		}
	}
	for _, dir := range []string{filepath.Join(s.dir, "manifests"), string(s.pieces)} {
		files, listErr := os.ReadDir(dir)
		err = errors.Join(err, listErr)
		for _, file := range files {
			if needed[file.Name()] {
				continue
			}
			if info, err := file.Info(); err == nil {
				freed += info.Size()
			}
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	return freed, err
}

// StoredSize returns the compressed size of an image: what a blank node is sent.
func (s *Store) StoredSize(manifest *Manifest) (size int64, err error) {
	seen := map[Hash]bool{}
	for _, piece := range manifest.pieces() {
		if seen[piece.Hash] {
			continue
		}
		info, err := os.Stat(s.pieces.path(piece.Hash))
		if err != nil {
			return 0, fmt.Errorf("piece %.12s: %w", piece.Hash, ErrDamaged)
		}
		seen[piece.Hash], size = true, size+info.Size()
	}
	return size, nil
}
