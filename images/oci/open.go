// Package oci reads container images, from a registry or as docker and podman
// save them, and flattens their layers into one root file system.
package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Image is a container image.
type Image = v1.Image

var platform = v1.Platform{OS: "linux", Architecture: "amd64"}

var (
	// A reference must name its registry, so that a mistyped path is sent to none.
	reference = regexp.MustCompile(`^docker://|^(localhost|[\w-]+(\.[\w-]+)+|[\w.-]+:\d+)/`)
	// No root file system has these at its top.
	savedEntry = regexp.MustCompile(`^(blobs|oci-layout|index\.json|manifest\.json|repositories|(sha256:)?[0-9a-f]{64}[.\w]*)(/|$)`)
)

// IsReference reports whether source looks like HOST/NAME or docker://NAME.
func IsReference(source string) bool { return reference.MatchString(source) }

// Pull finds an image in a registry, with the credentials that docker, podman or skopeo has saved.
func Pull(ctx context.Context, source string) (Image, error) {
	ref, err := name.ParseReference(strings.TrimPrefix(source, "docker://"))
	if err != nil {
		return nil, err
	}
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithPlatform(platform),
		remote.WithAuthFromKeychain(authn.NewMultiKeychain(podmanLogins{}, authn.DefaultKeychain)), remote.WithTransport(tlsOnly{remote.DefaultTransport}))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%w: check the name, or log in first, as this user, with `podman login %s` or docker's", err, ref.Context().RegistryStr())
	}
	return image, err
}

// tlsOnly stops the library from falling back to plain HTTP on private
// networks. What it fetches will run as root on every node.
type tlsOnly struct{ http.RoundTripper }

func (t tlsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	addr, _ := netip.ParseAddr(r.URL.Hostname())
	if r.URL.Scheme != "https" && !addr.IsLoopback() && r.URL.Hostname() != "localhost" {
		return nil, errors.New("a registry on another machine must use HTTPS")
	}
	return t.RoundTripper.RoundTrip(r)
}

// IsLayout reports whether a directory holds an image in the OCI layout.
func IsLayout(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "oci-layout"))
	return err == nil
}

// OpenLayout returns the one image for our platform in an OCI layout.
func OpenLayout(dir string) (Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	found := map[v1.Hash]Image{}
	if err := collect(index, found); err != nil {
		return nil, err
	}
	if len(found) == 1 {
		for _, image := range found {
			return image, nil
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("it holds no image for %s: build it with --platform %[1]s", platform)
	}
	return nil, fmt.Errorf("it holds %d images for %s: save exactly one", len(found), platform)
}

// collect passes over other platforms and attestations, whose blobs need not be there.
func collect(index v1.ImageIndex, found map[v1.Hash]Image) error {
	manifests, err := partial.FindManifests(index, func(d v1.Descriptor) bool { return d.Platform == nil || d.Platform.Satisfies(platform) })
	if err != nil {
		return err
	}
	for _, d := range manifests {
		if d.MediaType.IsImage() {
			found[d.Digest], err = index.Image(d.Digest)
		} else if d.MediaType.IsIndex() {
			var inner v1.ImageIndex
			if inner, err = index.ImageIndex(d.Digest); err == nil {
				err = collect(inner, found)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// IsSaved reports whether a tar archive begins like a saved image, and not like a root file system.
func IsSaved(archive io.Reader) bool {
	for entries := tar.NewReader(archive); ; {
		h, err := entries.Next()
		if err != nil {
			return false
		}
		if name := path.Clean(h.Name); name != "." && h.Typeflag != tar.TypeXGlobalHeader {
			return savedEntry.MatchString(name)
		}
	}
}

// OpenSaved reads an OCI or Docker archive, which it has to copy into the directory scratch.
func OpenSaved(ctx context.Context, archive io.Reader, scratch string) (Image, error) {
	saved, err := os.CreateTemp(scratch, "")
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	size, err := io.Copy(saved, interruptible{ctx, archive})
	if err != nil {
		return nil, err
	}
	isLayout := false
	if err := eachFile(io.NewSectionReader(saved, 0, size), func(name string, _ io.Reader) error {
		isLayout = isLayout || name == "oci-layout"
		return nil
	}); err != nil {
		return nil, err
	}
	if !isLayout {
		return tarball.ImageFromPath(saved.Name(), nil)
	}
	dir := saved.Name() + ".layout"
	if err := unpack(interruptible{ctx, io.NewSectionReader(saved, 0, size)}, dir); err != nil {
		return nil, err
	}
	if err := os.Remove(saved.Name()); err != nil {
		return nil, err
	}
	return OpenLayout(dir)
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

// eachFile visits the regular files, by names that cannot lead upwards.
func eachFile(archive io.Reader, visit func(name string, content io.Reader) error) error {
	for entries := tar.NewReader(archive); ; {
		h, err := entries.Next()
		if err == nil && h.Typeflag == tar.TypeReg {
			err = visit(path.Clean("/" + h.Name)[1:], entries)
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the archive is cut short: copy or save it again")
		case err != nil:
			return err
		}
	}
}

func unpack(archive io.Reader, dir string) error {
	return eachFile(archive, func(name string, content io.Reader) error {
		to := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
			return err
		}
		f, err := os.Create(to)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Close())
	})
}
