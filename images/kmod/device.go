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
	for pastSlot := false; len(dir) > len("/"); dir = filepath.Dir(dir) {
		// A disk that can have several paths hangs on no slot itself, but beside links to its controllers.
		if controllers, _ := filepath.Glob(dir + "/nvme*/transport"); strings.Contains(dir, "/virtual/nvme-subsystem/") && controllers != nil {
			return DevicesOf(role, filepath.Dir(controllers[0]))
		}
		alias, _ := os.ReadFile(dir + "/modalias") // most levels have none
		module, err := os.Readlink(dir + "/driver/module")
		if module = filepath.Base(module); err == nil && len(alias) > 0 && (!pastSlot || module == "vmd") {
			devices = append(devices, Device{role, strings.TrimSpace(string(alias)), module})
		}
		pastSlot = pastSlot || strings.HasPrefix(string(alias), "pci:")
	}
	return devices
}

// Drives reports whether one of the modules works the device. One that is
// built in lists no devices, so it counts by its name.
func (index Index) Drives(d Device) bool {
	module, known := index[d.Module]
	return known && module.File == "" || index.DriversFor(d.Modalias) != nil
}
