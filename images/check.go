package images

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bastionctl/images/kmod"
)

// required lists what a node cannot do without, and its Debian package.
var required = []struct{ path, pkg string }{
	{"lib/systemd/systemd", "systemd"},
	{"lib/systemd/systemd-udevd", "udev"},
	{"usr/sbin/sshd", "openssh-server"},
	{"sbin/mount.nfs", "nfs-common"},
	{"sbin/modprobe", "kmod"},
	{"sbin/mke2fs", "e2fsprogs"},
	{"sbin/e2fsck", "e2fsprogs"},
	{"sbin/mkfs.fat", "dosfstools"},
	{"usr/sbin/grub-install", "grub2-common"},
	{"usr/lib/grub/i386-pc/kernel.img", "grub-pc-bin"},
	{"usr/lib/grub/x86_64-efi/kernel.img", "grub-efi-amd64-bin"},
}

var includesDropIns = regexp.MustCompile(`(?mi)^\s*Include\s.*sshd_config\.d/\*`)

type kernel struct {
	version, file string
	modules       kmod.Index
}

// check returns the kernel to boot, or all that the image lacks.
func check(root fs.FS) (kernel, error) {
	if _, err := fs.Stat(root, "etc"); err != nil {
		return kernel{}, errors.New("the archive has no /etc: pack the root itself, as in tar -C ROOT -cf image.tar --xattrs --numeric-owner ./")
	}
	k, lacks := findKernel(root)
	for _, need := range required {
		if _, err := fs.Stat(root, need.path); err != nil {
			lacks = append(lacks, fmt.Sprintf("no /%s: add the package %s", need.path, need.pkg))
		}
	}
	if settings, err := readBootFile(root, "etc/ssh/sshd_config"); err == nil && !includesDropIns.Match(settings) {
		lacks = append(lacks, "/etc/ssh/sshd_config needs the line: Include /etc/ssh/sshd_config.d/*.conf")
	}
	if k.modules != nil {
		lacks = append(lacks, checkNVIDIA(root, k)...)
	}
	if len(lacks) > 0 {
		return kernel{}, fmt.Errorf("the image cannot run a node:\n  %s", strings.Join(lacks, "\n  "))
	}
	return k, nil
}

// Debian adds the name of the driver's series to its modules.
var nvidiaModule = regexp.MustCompile(`^nvidia(_current|_tesla(_\d+)?|_legacy_\w+xx)?(_open)?$`)

// checkNVIDIA finds a driver that was built for another kernel, or not at all.
// In a chroot DKMS does that with only a warning.
func checkNVIDIA(root fs.FS, k kernel) (lacks []string) {
	hasDriver := slices.ContainsFunc([]string{"usr/src/nvidia*/dkms.conf", "usr/bin/nvidia-smi", "usr/lib/nvidia/*/nvidia-smi"}, func(pattern string) bool {
		found, _ := fs.Glob(root, pattern) // fails only on a bad pattern
		return found != nil
	})
	for name := range k.modules {
		if _, hasUVM := k.modules[name+"_uvm"]; hasUVM && nvidiaModule.MatchString(name) {
			return nil
		}
	}
	if !hasDriver {
		return nil
	}
	return []string{fmt.Sprintf("NVIDIA's driver has no modules (nvidia, nvidia-uvm) for kernel %s: add the package linux-headers-%[1]s, and run dkms autoinstall -k %[1]s", k.version)}
}

// findKernel picks the newest kernel.
func findKernel(root fs.FS) (k kernel, lacks []string) {
	const prefix = "boot/vmlinuz-"
	files, _ := fs.Glob(root, prefix+"*") // fails only on a bad pattern
	if len(files) == 0 {
		return k, []string{"no kernel in /boot: add the package linux-image-amd64"}
	}
	k.file = slices.MaxFunc(files, func(a, b string) int { return slices.Compare(numbersIn(a), numbersIn(b)) })
	k.version = strings.TrimPrefix(k.file, prefix)
	if !kernelVersion.MatchString(k.version) {
		return k, []string{fmt.Sprintf("%q is not the name of a kernel: remove it", "/"+k.file)}
	}
	var err error
	if k.modules, err = kmod.ReadIndex(root, "lib/modules/"+k.version); err != nil {
		return k, []string{fmt.Sprintf("no modules for kernel %q: install its package again, or run depmod", k.version)}
	}
	for _, name := range kmod.Essential {
		if _, ok := k.modules[name]; !ok {
			lacks = append(lacks, fmt.Sprintf("kernel %q has no %s module: use the package linux-image-amd64", k.version, name))
		}
	}
	return k, lacks
}

var (
	kernelVersion = regexp.MustCompile(`^[\w.+~-]+$`)
	number        = regexp.MustCompile(`\d+`)
)

func numbersIn(version string) (numbers []int) {
	for _, digits := range number.FindAllString(version, -1) {
		n, _ := strconv.Atoi(digits) // too many digits give the largest int
		numbers = append(numbers, n)
	}
	return numbers
}
