package wire

import (
	"crypto/sha256"
	"fmt"
	"os"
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
func OwnBinary() (Binary, error) {
	content, err := os.ReadFile("/proc/self/exe")
	return NewBinary(content), err
}
