package oci

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"bastionctl/images/erofs"
)

// Flatten writes the root file system of an image as a tar archive, in the
// order of its names. The files' contents wait in the directory scratch, so
// nothing that a layer deletes gets into the archive.
func Flatten(ctx context.Context, image v1.Image, scratch string, archive io.Writer) error {
	config, err := image.ConfigFile()
	if err != nil {
		return fmt.Errorf("reading the image's configuration: %w", err)
	}
	if config.Architecture != platform.Architecture || config.OS != platform.OS {
		return fmt.Errorf("the image is for %.20q on %.20q: build it with --platform %s", config.OS, config.Architecture, platform)
	}
	layers, err := image.Layers()
	if err != nil {
		return fmt.Errorf("listing the image's layers: %w", err)
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return errors.New("the image's configuration does not match its layers")
	}
	spool, err := os.CreateTemp(scratch, "")
	if err != nil {
		return err
	}
	defer spool.Close()
	f := flattener{tree: newTree(), spool: bufio.NewWriterSize(spool, 1<<20)}
	for i, layer := range layers {
		if err := f.apply(ctx, layer, config.RootFS.DiffIDs[i]); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	if err := f.spool.Flush(); err != nil {
		return err
	}
	return f.tree.write(spool, archive)
}

type flattener struct {
	tree    *tree
	spool   *bufio.Writer
	spooled int64
	entries int
}

func (f *flattener) apply(ctx context.Context, layer v1.Layer, want v1.Hash) error {
	plain, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer plain.Close()
	// The library checks only what comes from a registry.
	sum := sha256.New()
	stream := bufio.NewReaderSize(io.TeeReader(interruptible{ctx, plain}, sum), 256<<10)
	f.tree.layer++
	for entries := tar.NewReader(stream); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := f.add(h, entries); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != want.Hex {
		return errors.New("it does not match its checksum: copy or pull the image again")
	}
	return nil
}

func (f *flattener) add(h *tar.Header, content io.Reader) error {
	if f.entries++; f.entries > erofs.MaxEntries || h.Size > erofs.MaxBytes-f.spooled {
		return fmt.Errorf("an image's layers may hold at most %d files and %d GiB", erofs.MaxEntries, erofs.MaxBytes>>30)
	}
	if err := f.tree.add(h, f.spooled); err != nil {
		return err
	}
	n, err := io.Copy(f.spool, content)
	f.spooled += n
	return err
}
