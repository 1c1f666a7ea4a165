package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"unicode"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"bastionctl/internal/run"
)

// A disk has room for GRUB under BIOS, an EFI partition, and the data.
const (
	biosPartition = 1
	efiPartition  = 2
	dataPartition = 3

	biosStart = 1 << 20
	efiStart  = 2 << 20
	dataStart = efiStart + 1<<30

	dataLabel = "bastion-data"
)

// Device returns the path of the whole disk.
func (d Disk) Device() string { return "/dev/" + d.Name }

// EFIDevice returns the path of its EFI partition.
func (d Disk) EFIDevice() string { return d.partition(efiPartition) }

func (d Disk) partition(number int) string {
	if unicode.IsDigit(rune(d.Name[len(d.Name)-1])) {
		return fmt.Sprintf("%sp%d", d.Device(), number)
	}
	return fmt.Sprint(d.Device(), number)
}

// Partition erases the disk's layout and gives it ours, with the node's mark.
func (d Disk) Partition(mark uuid.UUID) error {
	f, err := os.OpenFile(d.Device(), os.O_RDWR|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := d.writeLayout(f, mark); err != nil {
		return fmt.Errorf("partitioning %s: %w", d.Name, err)
	}
	return os.NewSyscallError("rereading the partitions", unix.IoctlSetInt(int(f.Fd()), unix.BLKRRPART, 0))
}

func (d Disk) writeLayout(f *os.File, mark uuid.UUID) error {
	// An old file system where the data partition begins must not pass for ours.
	for _, offset := range []int64{0, dataStart, d.Size - edge} {
		if _, err := f.WriteAt(make([]byte, edge), offset); err != nil {
			return err
		}
	}
	sector := uint64(d.SectorSize)
	dataEnd := uint64(d.Size)&^(1<<20-1) - 1<<20 // the copy of the table lies behind it
	table := gpt.Table{LogicalSectorSize: d.SectorSize, PhysicalSectorSize: d.SectorSize, Partitions: []*gpt.Partition{
		{Index: biosPartition, Start: biosStart / sector, End: efiStart/sector - 1, Type: gpt.BIOSBoot, Name: "bastion-bios"},
		{Index: efiPartition, Start: efiStart / sector, End: dataStart/sector - 1, Type: gpt.EFISystemPartition, Name: "bastion-efi"},
		{Index: dataPartition, Start: dataStart / sector, End: dataEnd/sector - 1, Type: gpt.LinuxFilesystem, Name: dataLabel, GUID: mark.String()},
	}}
	if _, err := f.WriteAt(protectiveMBR(uint64(d.Size)/sector), 0); err != nil {
		return err
	}
	return table.Write(f, d.Size)
}

// protectiveMBR is ours, not package gpt's, whose length wraps round above 2 TiB.
func protectiveMBR(sectors uint64) []byte {
	mbr := make([]byte, 512)
	copy(mbr, "\xcd\x18") // int 18h: until GRUB is installed, the BIOS goes on to the network
	copy(mbr[446:], "\x00\x00\x02\x00\xee\xff\xff\xff\x01\x00\x00\x00")
	binary.LittleEndian.PutUint32(mbr[458:], uint32(min(sectors-1, math.MaxUint32)))
	copy(mbr[510:], "\x55\xaa")
	return mbr
}

// Formatted reports whether the data partition holds a file system. Mke2fs
// writes the superblock last, so a format that was cut off does not count.
func (d Disk) Formatted() (bool, error) {
	f, err := os.Open(d.partition(dataPartition))
	if err != nil {
		return false, err
	}
	defer f.Close()
	const magicOffset = 1024 + 56
	magic := make([]byte, 2)
	_, err = f.ReadAt(magic, magicOffset)
	return string(magic) == "\x53\xef", err
}

// Format makes an empty file system on the data partition.
func (d Disk) Format(ctx context.Context) error {
	return run.Quietly(ctx, "/sbin/mke2fs", "-q", "-F", "-t", "ext4", "-L", dataLabel, d.partition(dataPartition))
}

// Mount checks the data partition and mounts it.
func (d Disk) Mount(ctx context.Context, dir string) error {
	const repaired = 1
	err := run.Quietly(ctx, "/sbin/e2fsck", "-p", d.partition(dataPartition))
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != repaired) {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(d.partition(dataPartition), dir, "ext4", unix.MS_NOATIME, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", d.partition(dataPartition), err)
	}
	return os.Chmod(dir, 0o700)
}
