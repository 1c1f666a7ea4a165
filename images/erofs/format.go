package erofs

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	magic            = 0xe0f5e1e2
	superblockOffset = 1024
	blockBits        = 12
	blockSize        = 1 << blockBits
	slotSize         = 32 // an inode's number is its offset in the table, in slots
	inodeSize        = 64 // the extended form, which has 32-bit owners and an mtime
	direntSize       = 12
	xattrHeaderSize  = 12
	rootNumber       = 1 // some C libraries skip entries whose inode is 0
)

var le = binary.LittleEndian

func encodeFirstBlock(inodes int, blocks, tableBlock uint32) []byte {
	block := make([]byte, blockSize)
	super := block[superblockOffset:]
	le.PutUint32(super[0:], magic)
	super[12] = blockBits
	le.PutUint16(super[14:], rootNumber)
	le.PutUint64(super[16:], uint64(inodes))
	le.PutUint32(super[36:], blocks)
	le.PutUint32(super[40:], tableBlock)
	return block
}

func encodeInodes(inodes []*inode) []byte {
	last := inodes[len(inodes)-1]
	table := make([]byte, rootNumber*slotSize, int(last.number)*slotSize+inodeSize+len(last.xattrs))
	for _, n := range inodes {
		var b [inodeSize]byte
		le.PutUint16(b[0:], 1) // extended inode, plain data layout
		if len(n.xattrs) > 0 {
			le.PutUint16(b[2:], uint16((len(n.xattrs)-xattrHeaderSize)/4+1))
		}
		le.PutUint16(b[4:], n.mode)
		le.PutUint64(b[8:], uint64(n.size))
		le.PutUint32(b[16:], n.location)
		le.PutUint32(b[24:], n.uid)
		le.PutUint32(b[28:], n.gid)
		le.PutUint64(b[32:], uint64(n.mtime.Unix()))
		le.PutUint32(b[40:], uint32(n.mtime.Nanosecond()))
		le.PutUint32(b[44:], n.links)
		table = append(align(table, slotSize), b[:]...)
		table = append(table, n.xattrs...)
	}
	return table
}

func align(b []byte, to int) []byte {
	return append(b, padding[:-len(b)&(to-1)]...)
}

var direntTypes = map[uint16]byte{
	unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFLNK: 7,
}

// encodeDirectory returns blocks of entries, each followed by their names.
// The kernel bisects them, so even "." and ".." must sort by their bytes.
func encodeDirectory(dir *inode) []byte {
	entries := maps.Clone(dir.children)
	entries["."], entries[".."] = dir, dir.parent
	var out []byte
	for names := slices.Sorted(maps.Keys(entries)); len(names) > 0; {
		count := 0
		for used := 0; count < len(names); count++ {
			if used += direntSize + len(names[count]); used > blockSize {
				break
			}
		}
		out = align(out, blockSize)
		nameOffset := count * direntSize
		for _, name := range names[:count] {
			out = le.AppendUint64(out, entries[name].number)
			out = le.AppendUint16(out, uint16(nameOffset))
			out = append(out, direntTypes[entries[name].mode&unix.S_IFMT], 0)
			nameOffset += len(name)
		}
		out = append(out, strings.Join(names[:count], "")...)
		names = names[count:]
	}
	return out
}

// xattrPrefixes are the only families of attributes that EROFS stores.
var xattrPrefixes = map[string]byte{
	"user.": 1, "system.posix_acl_access": 2, "system.posix_acl_default": 3, "trusted.": 4, "security.": 6,
}

const (
	paxXattr     = "SCHILY.xattr."
	maxXattrSize = 128 << 10
)

func encodeXattrs(pax map[string]string) ([]byte, error) {
	var out []byte
	for _, key := range slices.Sorted(maps.Keys(pax)) {
		name, ok := strings.CutPrefix(key, paxXattr)
		// An overlay's own marks would be obeyed again when the image is its lower layer.
		if !ok || strings.HasPrefix(name, "trusted.overlay.") {
			continue
		}
		for prefix, index := range xattrPrefixes {
			suffix, ok := strings.CutPrefix(name, prefix)
			if !ok {
				continue
			}
			value := pax[key]
			if len(suffix) > math.MaxUint8 || len(value) > math.MaxUint16 || len(out) > maxXattrSize {
				return nil, fmt.Errorf("the attribute %q is too large", name)
			}
			out = le.AppendUint16(append(out, byte(len(suffix)), index), uint16(len(value)))
			out = align(append(out, suffix+value...), 4)
		}
	}
	if out == nil {
		return nil, nil
	}
	return append(make([]byte, xattrHeaderSize), out...), nil
}
