package disk

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/uuid"
)

var mark = uuid.MustParse("22222222-2222-4222-8222-222222222222")

func TestChoose(t *testing.T) {
	const size = 1 << 40
	var (
		blank   = Disk{Name: "sda", Identity: Identity{Serial: "A1"}, Size: size, Blank: true}
		second  = Disk{Name: "sdb", Identity: Identity{Serial: "B2"}, Size: size, Blank: true}
		used    = Disk{Name: "sdc", Identity: Identity{Serial: "C3", WWN: "naa.5000C5"}, Size: size}
		twin    = Disk{Name: "sdd", Identity: Identity{Serial: "C3"}, Size: size}
		ours    = Disk{Name: "sde", Identity: Identity{Serial: "E5"}, Size: size, Mark: mark}
		foreign = Disk{Name: "sdf", Size: size, Mark: uuid.New()}
		stick   = Disk{Name: "sdg", Size: size, Blank: true, Removable: true}
		small   = Disk{Name: "sdh", Size: 1 << 30, Blank: true}
	)
	for _, c := range []struct {
		disks       []Disk
		named, want string // a disk's name, or part of the refusal
	}{
		{[]Disk{blank}, "", "sda"},
		{[]Disk{stick, blank}, "", "sda"},
		{[]Disk{blank, used, ours}, "", "sde"},
		{[]Disk{blank, ours}, "e5", "sde"},
		{[]Disk{blank, used}, "C3", "sdc"},
		{[]Disk{blank, used}, "0x5000c5", "sdc"},
		{nil, "", "no fixed disk"},
		{[]Disk{stick}, "", "no fixed disk"},
		{[]Disk{used}, "", "holds data"},
		{[]Disk{foreign}, "", "holds data"},
		{[]Disk{blank, second}, "", "several disks"},
		{[]Disk{blank, used}, "", "several disks"},
		{[]Disk{blank}, "typo", "0 disks have"},
		{[]Disk{foreign}, "0x", "0 disks have"},
		{[]Disk{used, twin}, "C3", "2 disks have"},
		{[]Disk{ours, blank}, "A1", "is installed on sde"},
		{[]Disk{ours, ours}, "", "several disks carry"},
		{[]Disk{small}, "", "smaller than"},
	} {
		chosen, err := Choose(c.disks, mark, c.named)
		if refusal := strings.Contains(c.want, " "); refusal && (err == nil || !strings.Contains(err.Error(), c.want)) || !refusal && chosen.Name != c.want {
			t.Errorf("%s, named %q: got %q, %v; want %s", describe(c.disks), c.named, chosen.Name, err, c.want)
		}
	}
}

func file(t *testing.T, size int64, sector int) (*os.File, *Disk) {
	f, err := os.Create(t.TempDir() + "/disk")
	if err != nil || f.Truncate(size) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f, &Disk{Size: size, SectorSize: sector}
}

func TestOneByteAtEitherEndIsNotBlank(t *testing.T) {
	const size = 8 << 30
	for offset, blank := range map[int64]bool{0: false, 4 << 20: false, size - 8192: false, size - 1: false, size / 2: true} {
		f, d := file(t, size, 512)
		if _, err := f.WriteAt([]byte{1}, offset); err != nil {
			t.Fatal(err)
		}
		if d.inspect(f); d.Blank != blank {
			t.Errorf("with a byte at %d, blank is %v", offset, d.Blank)
		}
	}
}

func TestFdiskAcceptsTheLayout(t *testing.T) {
	for _, c := range []struct {
		size   int64
		sector int
	}{{MinSize, 512}, {8<<30 + 512, 512}, {8 << 30, 4096}, {4 << 40, 512}} {
		f, d := file(t, c.size, c.sector)
		if err := d.writeLayout(f, mark); err != nil {
			t.Fatal(err)
		}
		if d.inspect(f); d.Mark != mark || d.Blank {
			t.Errorf("%+v: found %+v", c, d)
		}
		out, err := exec.Command("fdisk", "--list", "--sector-size", fmt.Sprint(c.sector), f.Name()).CombinedOutput()
		text := string(out)
		if err != nil || !strings.HasPrefix(text, "Disk ") || !strings.Contains(text, "1M BIOS boot") || !strings.Contains(text, "1G EFI System") || strings.Contains(text, "GPT") {
			t.Errorf("%+v: %v: %s", c, err, out)
		}
	}
}
