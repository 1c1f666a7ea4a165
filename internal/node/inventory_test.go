package node

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bastionctl/internal/wire"
)

func TestAnInventoryTellsGPUsFromTheBMCsDisplay(t *testing.T) {
	root := t.TempDir()
	for slot, ids := range map[string][3]string{
		"0000:02:00.0": {"0x030000", "0x1a03", "0x2000"}, "0000:17:00.0": {"0x030200", "0x10de", "0x2330"}, "0000:17:00.1": {"0x040300", "0x10de", "0x22ba"},
	} {
		dir := filepath.Join(root, "sys/bus/pci/devices", slot)
		for i, name := range []string{"class", "vendor", "device"} {
			if os.MkdirAll(dir, 0o755) != nil || os.WriteFile(filepath.Join(dir, name), []byte(ids[i]+"\n"), 0o644) != nil {
				t.Fatal("cannot write", dir)
			}
		}
	}
	gpus := slices.DeleteFunc(inventory(root, nil), func(p wire.Part) bool { return p.Kind != "gpu" })
	if len(gpus) != 1 || gpus[0].Text != "NVIDIA 10de:2330 at 0000:17:00.0" {
		t.Errorf("got %v", gpus)
	}
}
