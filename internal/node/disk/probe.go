package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// edge is how much of each end of a disk must be zeros. It reaches past every
// signature that blkid looks for; the farthest, LUKS2's copy, is at 4 MiB.
const edge = 8 << 20

// Names lists the machine's disks without touching them.
func Names() []string {
	links, _ := filepath.Glob("/sys/block/*/device") // loop and RAM devices have none
	var names []string
	for _, link := range links {
		name := filepath.Base(filepath.Dir(link))
		if attribute(name, "hidden") != "1" && attribute(name, "size") != "0" {
			names = append(names, name)
		}
	}
	return names
}

// Probe reads the machine's disks. One that cannot be read counts as holding data.
func Probe() []Disk {
	var disks []Disk
	for _, name := range Names() {
		sectors, _ := strconv.ParseInt(attribute(name, "size"), 10, 64)
		sectorSize, _ := strconv.Atoi(attribute(name, "queue/logical_block_size"))
		path, _ := filepath.EvalSymlinks("/sys/block/" + name)
		d := Disk{
			Name: name, Size: sectors * 512, SectorSize: sectorSize, // sysfs counts in 512s whatever the disk does
			Model: attribute(name, "device/model"), Identity: Identity{serial(name), attribute(name, "wwid", "device/wwid")},
			Removable: strings.Contains(path, "/usb") || attribute(name, "removable") == "1" || attribute(name, "ro") == "1",
		}
		if f, err := os.Open(d.Device()); err == nil {
			d.inspect(f)
			f.Close()
		}
		disks = append(disks, d)
	}
	return disks
}

func (d *Disk) inspect(f *os.File) {
	if d.Mark = readMark(f, d.SectorSize); d.Mark == uuid.Nil {
		d.Blank = isZero(f, 0) && isZero(f, d.Size-edge)
	}
}

func readMark(f *os.File, sectorSize int) uuid.UUID {
	if table, err := gpt.Read(f, sectorSize, sectorSize); err == nil {
		for _, partition := range table.Partitions {
			if partition.Index == dataPartition && partition.Name == dataLabel {
				mark, _ := uuid.Parse(partition.GUID)
				return mark
			}
		}
	}
	return uuid.Nil
}

func isZero(f *os.File, offset int64) bool {
	content := make([]byte, edge)
	_, err := f.ReadAt(content, offset)
	return err == nil && bytes.Count(content, []byte{0}) == edge
}

func serial(name string) string {
	const pageHeader = 4
	if page, err := os.ReadFile("/sys/block/" + name + "/device/vpd_pg80"); err == nil && len(page) > pageHeader {
		return strings.Trim(string(page[pageHeader:]), " \x00")
	}
	return attribute(name, "serial", "device/serial")
}

// attribute returns the first of the files that a disk has in sysfs.
func attribute(name string, files ...string) string {
	for _, file := range files {
		if value, err := os.ReadFile(filepath.Join("/sys/block", name, file)); err == nil {
			return strings.TrimSpace(string(value))
		}
	}
	return ""
}
