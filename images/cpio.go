package images

import (
	"bytes"
	"fmt"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

const cpioMagic, cpioEnd = "070701", "TRAILER!!!"

// cpio builds an archive in the "newc" format, the one that the kernel unpacks.
type cpio struct {
	bytes.Buffer
	names map[string]bool
}

func newCPIO() *cpio { return &cpio{names: map[string]bool{".": true}} }

// add adds an entry once, after its directories: the kernel creates none by itself.
func (c *cpio) add(name string, mode uint32, data []byte) {
	if c.names[name] {
		return
	}
	c.add(path.Dir(name), unix.S_IFDIR|0o755, nil)
	c.names[name] = true
	c.record(name, mode, data)
}

func (c *cpio) record(name string, mode uint32, data []byte) {
	c.WriteString(cpioMagic)
	// inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
	for _, field := range []int{len(c.names), int(mode), 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}

// afterCPIO returns what follows an archive that this type made, or all if it begins with none.
func afterCPIO(data []byte) []byte {
	if _, rest, found := bytes.Cut(data, []byte(cpioEnd)); found && bytes.HasPrefix(data, []byte(cpioMagic)) {
		return bytes.TrimLeft(rest, "\x00")
	}
	return data
}

// findInCPIO returns a file of an archive that this type made, or nil.
func findInCPIO(archive []byte, name string) []byte {
	const headerSize, sizeField = 110, 54
	aligned := func(n int) int { return n + -n&3 }
	at := bytes.Index(archive, fmt.Appendf(nil, "%08x%08x%s\x00", len(name)+1, 0, name)) + 16 - headerSize
	if at < 0 {
		return nil
	}
	size, err := strconv.ParseUint(string(archive[at+sizeField:][:8]), 16, 32)
	start := aligned(at + headerSize + len(name) + 1)
	if err != nil || start+int(size) > len(archive) {
		return nil
	}
	return archive[start:][:size]
}

func (c *cpio) finish() []byte {
	c.record(cpioEnd, 0, nil)
	return c.Bytes()
}
