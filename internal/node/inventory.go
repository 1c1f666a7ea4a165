package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/internal/node/disk"
	"bastionctl/internal/wire"
)

var cpuModel = regexp.MustCompile(`(?m)^model name\s*: (.*)`)

// PCI ids of those who make GPUs for computing. A server's other display is its BMC's.
var gpuMakers = map[string]string{"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}

// SendInventory tells the bastion what this machine is made of.
func SendInventory(ctx context.Context, params wire.Params, disks []disk.Disk) error {
	c, err := newClient(params, nil)
	if err != nil {
		return err
	}
	return c.post(ctx, wire.InventoryPath, inventory("/", disks), new(any))
}

func inventory(root string, disks []disk.Disk) (parts []wire.Part) {
	add := func(kind, format string, args ...any) {
		parts = append(parts, wire.Part{Kind: kind, Text: fmt.Sprintf(format, args...)})
	}
	read := func(path ...string) string {
		text, _ := os.ReadFile(filepath.Join(path...)) // firmware leaves out what it likes
		return strings.TrimSpace(string(text))
	}
	dmi := filepath.Join(root, "sys/class/dmi/id")
	add("system", "%s %s, serial %q, firmware %s", read(dmi, "sys_vendor"), read(dmi, "product_name"), read(dmi, "product_serial"), read(dmi, "bios_version"))
	if model := cpuModel.FindStringSubmatch(read(root, "proc/cpuinfo")); model != nil {
		add("cpu", "%s, threads: %d", model[1], runtime.NumCPU())
	}
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only on a bad pointer
	add("memory", "%.1f GiB", float64(info.Totalram)*float64(info.Unit)/(1<<30))
	devices, _ := filepath.Glob(filepath.Join(root, "sys/bus/pci/devices/*")) // fails only on a bad pattern
	for _, device := range devices {
		const display, accelerator = "0x03", "0x12"
		class, vendor := read(device, "class"), read(device, "vendor")
		if maker := gpuMakers[vendor]; maker != "" && (strings.HasPrefix(class, display) || strings.HasPrefix(class, accelerator)) {
			add("gpu", "%s %s:%s at %s", maker, vendor[2:], strings.TrimPrefix(read(device, "device"), "0x"), filepath.Base(device))
		}
	}
	cards, _ := net.Interfaces() // then there are none to list
	for _, card := range cards {
		if driver, err := os.Readlink(filepath.Join(root, "sys/class/net", card.Name, "device/driver")); err == nil {
			add("network", "%s (%s)", card.HardwareAddr, filepath.Base(driver))
		}
	}
	for _, d := range disks {
		add("disk", "%s", d.Describe())
	}
	return parts
}
