package images

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"bastionctl/images/oci"
)

// ScratchDir makes a directory for an import or a build. It is private, which
// keeps an image's setuid programs from this machine's users.
func ScratchDir() (string, error) {
	parent := os.Getenv("TMPDIR")
	if parent == "" {
		parent = "/var/tmp" // /tmp may be in memory
	}
	return os.MkdirTemp(parent, "bastionctl-")
}

// Archive writes what the admin named as an archive that Import takes. It may
// be a root file system or a container image, as a directory, an archive, "-"
// for one on stdin, or a reference to a registry. It leaves files in scratch.
func Archive(ctx context.Context, source string, stdin io.Reader, scratch string, archive io.Writer) error {
	if source == "-" {
		return copyArchive(ctx, stdin, scratch, archive)
	}
	switch info, err := os.Stat(source); {
	case errors.Is(err, fs.ErrNotExist) && oci.IsReference(source):
		return flatten(ctx, scratch, archive, func() (oci.Image, error) { return oci.Pull(ctx, source) })
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no file %s: for an image in a registry, write HOST/NAME:TAG or docker://NAME:TAG", source)
	case err != nil:
		return err
	case info.IsDir() && oci.IsLayout(source):
		return flatten(ctx, scratch, archive, func() (oci.Image, error) { return oci.OpenLayout(source) })
	case info.IsDir():
		return Pack(ctx, source, archive)
	}
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	return copyArchive(ctx, f, scratch, archive)
}

func copyArchive(ctx context.Context, from io.Reader, scratch string, archive io.Writer) error {
	const enough = 1 << 20 // to unpack the first entries' names from
	in := bufio.NewReaderSize(from, enough)
	start, err := in.Peek(enough)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !isSavedImage(start) {
		// Not by bufio's WriteTo, which would hand the archive on in small parts.
		_, err := io.CopyBuffer(archive, struct{ io.Reader }{in}, make([]byte, enough))
		return err
	}
	return flatten(ctx, scratch, archive, func() (oci.Image, error) {
		plain, err := decompress(in)
		if err != nil {
			return nil, err
		}
		defer plain.Close()
		return oci.OpenSaved(ctx, plain, scratch)
	})
}

func isSavedImage(start []byte) bool {
	plain, err := decompress(bytes.NewReader(start))
	if err != nil {
		return false // Import will say what is wrong with it
	}
	defer plain.Close()
	return oci.IsSaved(plain)
}

func flatten(ctx context.Context, scratch string, archive io.Writer, open func() (oci.Image, error)) error {
	image, err := open()
	if err == nil {
		err = oci.Flatten(ctx, image, scratch, archive)
	}
	if err != nil {
		return fmt.Errorf("reading the container image: %w", err)
	}
	return nil
}
