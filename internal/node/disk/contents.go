package disk

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bastionctl/internal/run"
)

// Survey adds what each disk holds, for the admin to know it by. The rule for writing one does not depend on it.
func Survey(ctx context.Context, disks []Disk) []Disk {
	for i, d := range disks {
		devices := []string{d.Device()}
		partitions, _ := filepath.Glob("/sys/block/" + d.Name + "/*/partition") // fails only on a bad pattern
		for _, partition := range partitions {
			devices = append(devices, "/dev/"+filepath.Base(filepath.Dir(partition)))
		}
		disks[i].Contents = contents(ctx, devices)
	}
	return disks
}

func contents(ctx context.Context, devices []string) (found []string) {
	for _, device := range devices {
		out, _ := run.Output(ctx, "/sbin/blkid", "--probe", "--output", "udev", device) // it fails if it knows nothing there
		facts := map[string]string{}
		for line := range strings.Lines(out) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			facts[name] = value
		}
		switch kind, label := facts["ID_FS_TYPE"], facts["ID_FS_LABEL"]; {
		case kind != "" && label != "":
			found = append(found, fmt.Sprintf("%s %.24q", kind, label))
		case kind != "":
			found = append(found, kind)
		case facts["ID_PART_TABLE_TYPE"] != "":
			found = append(found, facts["ID_PART_TABLE_TYPE"]+" partitions")
		}
	}
	return slices.Compact(found)
}

// IsMember reports whether a disk is part of a RAID, volume group or pool, whose other disks may depend on it.
func (d Disk) IsMember() bool {
	return slices.ContainsFunc(d.Contents, func(content string) bool { return strings.HasSuffix(strings.Fields(content)[0], "_member") })
}
