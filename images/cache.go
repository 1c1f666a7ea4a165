package images

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The files of an image on a node.
const (
	RootFile      = "root.erofs"
	KernelFile    = "kernel"
	InitramfsFile = "initramfs"
	manifestFile  = "manifest.json"
)

// Cache is the directory in which a node keeps whole images. One is complete
// once it has its manifest, which is written last.
type Cache string

// Path returns where a file of an image lies.
func (c Cache) Path(id Hash, file string) string {
	return filepath.Join(string(c), id.String(), file)
}

// Manifest returns the description of an image, if the cache holds it whole.
func (c Cache) Manifest(id Hash) (*Manifest, error) {
	return readManifest(id, c.Path(id, manifestFile))
}

func (m *Manifest) files() map[string]Blob {
	return map[string]Blob{RootFile: m.Root, KernelFile: m.Kernel, InitramfsFile: m.Initramfs}
}

func (c Cache) list() (ids []Hash, err error) {
	entries, err := os.ReadDir(string(c))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		var id Hash
		if id.UnmarshalText([]byte(entry.Name())) == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Keep removes every image but those given.
func (c Cache) Keep(keep ...Hash) error {
	ids, err := c.list()
	for _, id := range ids {
		if !slices.Contains(keep, id) {
			// The manifest goes first, so that half an image never passes for a whole one.
			err = errors.Join(err, os.RemoveAll(c.Path(id, manifestFile)), os.RemoveAll(c.Path(id, "")))
		}
	}
	return err
}
