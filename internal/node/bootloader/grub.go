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
	"slices"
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
// It lists GRUB's modules.
const (
	installedMark = "grub/installed"
	grubModules   = "normal linux loadenv test"
)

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
	if err := p.Select(linux, nil); err != nil {
		return err
	}
	return p.Update(ctx, disk)
}

// Update installs GRUB again if it lacks a module.
func (p Partition) Update(ctx context.Context, disk string) error {
	if durable.Holds(p.path(installedMark), []byte(grubModules)) {
		return nil
	}
	common := []string{"--boot-directory=" + string(p), "--install-modules=" + grubModules, "--locales=", "--fonts=", "--themes="}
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
	return durable.WriteFile(p.path(installedMark), []byte(grubModules), 0o600)
}

// tryOnce runs its script only if GRUB has recorded on the disk that it did.
const tryOnce = `load_env -f /%[1]s trial
if [ "$trial" = due ]; then
set trial=over
if save_env -f /%[1]s trial; then
%[2]sfi
fi
`

const trialFile = "grub/trial.env"

// Select makes GRUB start linux, but trial for one boot if there is one. The
// files go under new names and the menu is switched last, so a power cut leaves
// one kernel or the other.
func (p Partition) Select(linux Linux, trial *Linux) (err error) {
	var needed []string
	store := func(content []byte) string {
		sum := sha256.Sum256(content)
		name := fmt.Sprintf("%x", sum[:8])
		needed, err = append(needed, name), errors.Join(err, durable.WriteFile(p.path("linux/"+name), content, 0o600))
		return name
	}
	start := func(l Linux) string {
		return fmt.Sprintf("linux /linux/%s %s\ninitrd /linux/%s\nboot\n", store(l.Kernel), strings.Join(l.Args, " "), store(l.Initramfs))
	}
	script := start(linux) + "exit 1\n"
	if trial != nil {
		const due, size = "# GRUB Environment Block\ntrial=due\n", 1024
		script = fmt.Sprintf(tryOnce, trialFile, start(*trial)) + script
		err = errors.Join(err, durable.WriteFile(p.path(trialFile), []byte(due+strings.Repeat("#", size-len(due))), 0o600))
	}
	if err != nil {
		return err
	}
	if err := durable.WriteFile(p.path("grub/grub.cfg"), []byte(script), 0o600); err != nil {
		return err
	}
	files, err := os.ReadDir(p.path("linux"))
	for _, file := range files {
		if !slices.Contains(needed, file.Name()) {
			err = errors.Join(err, os.Remove(p.path("linux/"+file.Name())))
		}
	}
	return errors.Join(err, durable.SyncAll(string(p)))
}
