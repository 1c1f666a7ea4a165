// Package bootloader starts kernels on a node: at power-on through GRUB on the
// EFI partition, and from a running kernel by kexec.
package bootloader

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
)

// Linux is a kernel with all that it needs to start.
type Linux struct {
	Kernel, Initramfs []byte
	Args              []string
}

// Partition is the directory where the EFI partition is mounted.
type Partition string

func (p Partition) path(name string) string { return filepath.Join(string(p), name) }

// installedMark is written last, so an installation that was cut off is redone.
const installedMark = "grub/installed"

// Mount mounts the partition, and fails unless GRUB is installed on it.
func (p Partition) Mount(ctx context.Context, device string) error {
	// FAT has no journal, and a power cut can leave a name that points into
	// another file. If the repair fails, so does the mount.
	_ = run.Quietly(ctx, "fsck.fat", "-a", device)
	if err := p.mount(device); err != nil {
		return err
	}
	if _, err := os.Stat(p.path(installedMark)); err != nil {
		return errors.Join(err, unix.Unmount(string(p), 0))
	}
	return nil
}

func (p Partition) mount(device string) error {
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return err
	}
	// FAT has no modes; "quiet" lets chmod pass.
	if err := unix.Mount(device, string(p), "vfat", unix.MS_NOATIME, "quiet,umask=077"); err != nil {
		return fmt.Errorf("mounting %s: %w", device, err)
	}
	return nil
}

// Install formats and mounts the partition, and has the disk start linux under
// both BIOS and UEFI. It uses the image's own GRUB and leaves the boot order alone.
func (p Partition) Install(ctx context.Context, disk, device string, linux Linux) error {
	if err := run.Quietly(ctx, "mkfs.fat", "-F", "32", "-n", "BASTION-EFI", device); err != nil {
		return err
	}
	if err := p.mount(device); err != nil {
		return err
	}
	if err := p.Select(linux); err != nil {
		return err
	}
	common := []string{"--boot-directory=" + string(p), "--install-modules=normal linux", "--locales=", "--fonts=", "--themes="}
	for _, firmware := range [][]string{
		{"--target=x86_64-efi", "--efi-directory=" + string(p), "--removable", "--no-nvram"},
		{"--target=i386-pc", disk},
	} {
		if err := run.Quietly(ctx, "grub-install", append(firmware, common...)...); err != nil {
			return err
		}
	}
	if err := durable.SyncAll(string(p)); err != nil {
		return err
	}
	return durable.WriteFile(p.path(installedMark), nil, 0o600)
}

// Select makes GRUB start linux. The files go under new names and the menu is
// switched last, so a power cut leaves one kernel or the other.
func (p Partition) Select(linux Linux) error {
	kernel, initramfs := fileName(linux.Kernel), fileName(linux.Initramfs)
	script := fmt.Sprintf("linux /linux/%s %s\ninitrd /linux/%s\nboot\nexit 1\n", kernel, strings.Join(linux.Args, " "), initramfs)
	if err := errors.Join(
		durable.WriteFile(p.path("linux/"+kernel), linux.Kernel, 0o600),
		durable.WriteFile(p.path("linux/"+initramfs), linux.Initramfs, 0o600),
	); err != nil {
		return err
	}
	if err := durable.WriteFile(p.path("grub/grub.cfg"), []byte(script), 0o600); err != nil {
		return err
	}
	files, err := os.ReadDir(p.path("linux"))
	for _, file := range files {
		if file.Name() != kernel && file.Name() != initramfs {
			err = errors.Join(err, os.Remove(p.path("linux/"+file.Name())))
		}
	}
	return errors.Join(err, durable.SyncAll(string(p)))
}

func fileName(content []byte) string {
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%x", sum[:8])
}
