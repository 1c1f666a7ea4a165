// Package disk finds, chooses and partitions a node's disk.
package disk

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Disk is a block device as probing found it.
type Disk struct {
	Name  string // such as nvme0n1; it may differ at the next boot
	Model string
	Identity
	Size       int64
	SectorSize int
	Removable  bool      // USB, virtual media or read-only
	Blank      bool      // zeros at both ends, where every signature lives
	Contents   []string  // such as ext4 "thesis", once surveyed
	Mark       uuid.UUID // GUID of its data partition, if it has our layout
}

// Identity is what tells a disk from others, from one boot to the next.
type Identity struct {
	Serial string `json:"serial"`
	WWN    string `json:"wwn"`
}

// MinSize leaves room for the boot partition and two small images.
const MinSize = 4 << 30

// Marked returns the disks that carry a node's mark.
func Marked(disks []Disk, mark uuid.UUID) []Disk {
	return filter(disks, func(d Disk) bool { return d.Mark == mark })
}

// Choose returns the one disk that an order permits writing: the one with the
// node's mark, or the one that the admin named, or the only disk if it is blank.
func Choose(disks []Disk, mark uuid.UUID, named string) (Disk, error) {
	chosen, reason := choose(disks, mark, named)
	if reason == "" && chosen.Size < MinSize {
		reason = fmt.Sprintf("the disk is smaller than %d GiB", MinSize>>30)
	}
	if reason != "" {
		return Disk{}, fmt.Errorf("%s, so nothing was written. Disks: %s", reason, describe(disks))
	}
	return chosen, nil
}

func choose(disks []Disk, mark uuid.UUID, named string) (chosen Disk, reason string) {
	const hint = " (to overwrite one: bastionctl reimage NODE --disk SERIAL)"
	marked := Marked(disks, mark)
	matching := filter(disks, func(d Disk) bool { return d.AnswersTo(named) })
	fixed := filter(disks, func(d Disk) bool { return !d.Removable })
	switch {
	case len(marked) > 1:
		return chosen, "several disks carry this node's mark (take out the copy)"
	case len(marked) == 1 && named != "" && !marked[0].AnswersTo(named):
		return chosen, fmt.Sprintf("the node is installed on %s, not on %q (take that disk out to move the node)", marked[0].Name, named)
	case len(marked) == 1:
		return marked[0], ""
	case named != "" && len(matching) != 1:
		return chosen, fmt.Sprintf("%d disks have the serial or WWN %q", len(matching), named)
	case named != "":
		return matching[0], ""
	case len(fixed) == 0:
		return chosen, "there is no fixed disk, or the image has no driver for it"
	case len(fixed) > 1:
		return chosen, "there are several disks" + hint
	case !fixed[0].Blank:
		return chosen, "the disk holds data" + hint
	default:
		return fixed[0], ""
	}
}

func filter(disks []Disk, keep func(Disk) bool) []Disk {
	return slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool { return !keep(d) })
}

// AnswersTo reports whether name is the disk's serial or WWN.
func (d Identity) AnswersTo(name string) bool {
	return name != "" && (strings.EqualFold(d.Serial, name) || d.WWN != "" && bareWWN(d.WWN) == bareWWN(name))
}

// bareWWN drops the prefix: the kernel writes naa.5000… where lsblk writes 0x5000….
func bareWWN(wwn string) string {
	wwn = strings.ToLower(wwn)
	for _, prefix := range []string{"0x", "naa.", "eui."} {
		wwn = strings.TrimPrefix(wwn, prefix)
	}
	return wwn
}

func describe(disks []Disk) string {
	if len(disks) == 0 {
		return "none"
	}
	var all []string
	for _, d := range disks {
		all = append(all, d.Describe())
	}
	return strings.Join(all, ", ")
}

// Describe says what an admin would know the disk by.
func (d Disk) Describe() string {
	content := strings.TrimSuffix("holds data: "+strings.Join(d.Contents, " + "), ": ")
	if d.Removable {
		content = "removable"
	} else if d.Blank {
		content = "blank"
	}
	return fmt.Sprintf("%s (model %q, serial %q, %.0f GB, %s)", d.Name, d.Model, cmp.Or(d.Serial, d.WWN), float64(d.Size)/1e9, content)
}
