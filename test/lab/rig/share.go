package rig

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"

	"bastionctl/images"
)

// unused is the third of a system that no VM needs, and that emulation is slow to hash and unpack.
var unused = regexp.MustCompile(`^\./usr/(share/(doc|locale|man)|lib/(firmware|python3[^/]*|udev/hwdb\.d|grub/x86_64-efi/monolithic|` +
	`modules/[^/]*/kernel/(sound|fs/(xfs|smb|ocfs2|btrfs)|drivers/(net/wireless|gpu/drm/(amd|i915|radeon)|media/(usb|pci|dvb-frontends)|infiniband/(hw|ulp)|iio|staging))))/.`)

// ShareImage puts the stock image in the share as NAME.tar, with some files replaced.
func (l *Lab) ShareImage(name string, files map[string][]byte) error {
	stock, err := os.Open(l.cache.path("debian.tar"))
	if err != nil {
		return err
	}
	defer stock.Close()
	return l.share(name, stock, files)
}

// ShareTree puts a system in the share as NAME.tar.
func (l *Lab) ShareTree(ctx context.Context, name, root string) error {
	packed, pack := io.Pipe()
	defer packed.Close()
	go func() { pack.CloseWithError(images.Pack(ctx, root, pack)) }()
	return l.share(name, packed, nil)
}

func (l *Lab) share(name string, system io.Reader, files map[string][]byte) error {
	file, err := os.Create(l.Share(name + ".tar"))
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	archive := tar.NewWriter(buffered)
	err = l.copyEntries(archive, tar.NewReader(system))
	if files = maps.Collect(maps.All(files)); l.NoNFS {
		files["usr/sbin/mount.nfs"] = []byte(script("mount.9p"))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		headerErr := archive.WriteHeader(&tar.Header{Name: "./" + name, Mode: 0o755, Size: int64(len(files[name]))})
		_, writeErr := archive.Write(files[name])
		err = errors.Join(err, headerErr, writeErr)
	}
	return errors.Join(err, archive.Close(), buffered.Flush(), file.Close())
}

func (l *Lab) copyEntries(to *tar.Writer, from *tar.Reader) error {
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if l.Slim && unused.MatchString(header.Name) {
			continue
		}
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(to, from); err != nil {
			return err
		}
	}
}

// StockKernel returns the name and content of the stock image's kernel.
func (l *Lab) StockKernel() (name string, content []byte, err error) {
	link, linkErr := os.Readlink(l.cache.path("light/vmlinuz"))
	content, err = os.ReadFile(l.cache.path("light/vmlinuz"))
	return link, content, errors.Join(linkErr, err)
}
