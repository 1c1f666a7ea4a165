package bootloader

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// LoadKexec makes linux the kernel that the next kexec starts. It uses the
// call that takes files, the only one that Secure Boot allows.
func LoadKexec(linux Linux) error {
	var fds []int
	for _, content := range [][]byte{linux.Kernel, linux.Initramfs} {
		fd, err := unix.MemfdCreate("kexec", unix.MFD_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("memfd_create", err)
		}
		f := os.NewFile(uintptr(fd), "kexec")
		defer f.Close()
		if _, err := f.Write(content); err != nil {
			return err
		}
		fds = append(fds, fd)
	}
	if err := unix.KexecFileLoad(fds[0], fds[1], strings.Join(linux.Args, " "), 0); err != nil {
		return fmt.Errorf("loading the kernel for kexec: %w", err)
	}
	return nil
}

// TryKernel has the running kernel check another as if to start it, signature included.
func TryKernel(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.KexecFileLoad(int(f.Fd()), -1, "", unix.KEXEC_FILE_NO_INITRAMFS); err != nil {
		return err
	}
	return unix.KexecFileLoad(-1, -1, "", unix.KEXEC_FILE_UNLOAD)
}
