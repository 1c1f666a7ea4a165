package wire

import (
	"crypto/sha256"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Binary is a build of bastionctl.
type Binary struct {
	Content []byte
	ETag    string
}

// NewBinary names a build as BinaryPath does.
func NewBinary(content []byte) Binary {
	return Binary{Content: content, ETag: fmt.Sprintf(`"%x"`, sha256.Sum256(content))}
}

// OwnBinary returns the running program, even if its file has been replaced.
// It is mapped, so keeping it costs no memory of its own.
func OwnBinary() (Binary, error) {
	f, err := os.Open("/proc/self/exe")
	if err != nil {
		return Binary{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Binary{}, err
	}
	content, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	return NewBinary(content), os.NewSyscallError("mmap", err)
}
