// Package tinyroot makes a root file system that passes an image's checks but
// could not run, for tests that never boot it.
package tinyroot

import (
	"archive/tar"
	"bytes"
	"maps"
	"slices"
)

// Kernel is the version of its stand-in for a kernel.
const Kernel = "6.1.0-1-tiny"

// Files returns its files by name.
func Files() map[string]string {
	const modules = "lib/modules/" + Kernel + "/"
	files := map[string]string{
		"boot/vmlinuz-" + Kernel:    "no kernel",
		"etc/ssh/sshd_config":       "Include /etc/ssh/sshd_config.d/*.conf\n",
		modules + "modules.builtin": "kernel/loop.ko\nkernel/erofs.ko\nkernel/overlay.ko\nkernel/vfat.ko\n",
		modules + "modules.dep":     "kernel/ext4.ko: kernel/jbd2.ko\nkernel/jbd2.ko:\n",
		modules + "modules.alias":   "alias fs-ext4 ext4\n",
	}
	for _, name := range []string{
		modules + "kernel/ext4.ko", modules + "kernel/jbd2.ko", "lib/systemd/systemd", "lib/systemd/systemd-udevd",
		"usr/sbin/sshd", "sbin/mount.nfs", "sbin/modprobe", "sbin/mke2fs", "sbin/e2fsck", "sbin/mkfs.fat",
		"usr/sbin/grub-install", "usr/lib/grub/i386-pc/kernel.img", "usr/lib/grub/x86_64-efi/kernel.img",
	} {
		files[name] = "no " + name
	}
	return files
}

// Tar packs files, in the order of their names.
func Tar(files map[string]string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			panic(err) // only a bad name can fail in memory
		}
		_, _ = w.Write([]byte(files[name]))
	}
	w.Close()
	return archive.Bytes()
}
