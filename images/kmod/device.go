package kmod

import (
	"os"
	"path/filepath"
	"strings"
)

// Device is hardware that a node cannot start without.
type Device struct {
	Role     string `json:"role"` // such as "disk"
	Modalias string `json:"modalias"`
	Module   string `json:"module"` // that drives it now
}

// DevicesOf returns what lies between an entry of sysfs and its PCI slot: a
// disk and its controller, say. It leaves out a driver that is built into the
// running kernel and has no module's name.
func DevicesOf(role, entry string) (devices []Device) {
	dir, _ := filepath.EvalSymlinks(entry) // a machine without it has none to tell
	for ; len(dir) > len("/"); dir = filepath.Dir(dir) {
		alias, _ := os.ReadFile(dir + "/modalias") // most levels have none
		if module, err := os.Readlink(dir + "/driver/module"); err == nil && len(alias) > 0 {
			devices = append(devices, Device{role, strings.TrimSpace(string(alias)), filepath.Base(module)})
		}
		if strings.HasPrefix(string(alias), "pci:") {
			break
		}
	}
	return devices
}

// Drives reports whether one of the modules works the device. One that is
// built in lists no devices, so it counts by its name.
func (index Index) Drives(d Device) bool {
	module, known := index[d.Module]
	return known && module.File == "" || index.DriversFor(d.Modalias) != nil
}
