package disk

import (
	"strings"
	"testing"

	"bastionctl/internal/run"
)

func TestTheAdminSeesWhatADiskHolds(t *testing.T) {
	t.Chdir(t.TempDir())
	// The last is the start of a version 0.90 RAID superblock, 64 KiB from the end.
	const script = `truncate -s 16M table files blank raid; echo ,,L | sfdisk -q --label gpt table; mke2fs -qt ext4 -L thesis files
		printf '\374\116\053\251\0\0\0\0\132' | dd of=raid bs=64k seek=255 conv=notrunc`
	if err := run.Quietly(t.Context(), "sh", "-ec", script); err != nil {
		t.Fatal(err)
	}
	d := Disk{Name: "sda", Contents: contents(t.Context(), strings.Fields("table files blank raid"))}
	if got := describe([]Disk{d}); !strings.Contains(got, `holds data: gpt partitions + ext4 "thesis" + linux_raid_member)`) || !d.IsMember() {
		t.Errorf("got %s", got)
	}
}
