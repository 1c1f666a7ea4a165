// Package kmod knows which kernel modules a device or another module needs.
// The bastion uses it to choose what goes into an initramfs, and init to load it.
package kmod

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// IndexPath is where an initramfs keeps its Index, as JSON.
const IndexPath = "modules/index.json"

// Essential modules are loaded on every boot. An image must have each.
var Essential = []string{"loop", "erofs", "overlay", "ext4", "vfat"}

// Helpers are what the kernel would ask modprobe for while loading or mounting
// the others. Init has no modprobe, so it loads first those that the image has.
var Helpers = []string{"crc32c_generic", "nls_cp437", "nls_ascii", "nls_iso8859_1", "nls_utf8", "realtek"}

// Drivers are loaded for the network and disk hardware that is present.
var Drivers = []string{
	"e1000", "e1000e", "igb", "igc", "ixgbe", "i40e", "ice", "mlx5_core", "bnxt_en", "tg3", "r8169", "atlantic",
	"mlx4_en", "bnx2", "bnx2x", "qede", "be2net", "cxgb4", "sfc", "enic", "alx",
	"ahci", "ata_piix", "nvme", "vmd", "megaraid_sas", "mpt3sas", "mpi3mr", "smartpqi", "hpsa", "aacraid", "isci", "mvsas", "sd_mod",
	"virtio_pci", "virtio_net", "virtio_blk", "virtio_scsi", "virtio_rng",
}

// Watchdogs restart a node whose kernel hangs in a trial. The first two find
// Intel's. The BMC's is left out, since it would go on counting through POST.
var Watchdogs = []string{"lpc_ich", "i2c_i801", "iTCO_wdt", "sp5100_tco", "wdat_wdt", "hpwdt", "i6300esb", SoftWatchdog}

// SoftWatchdog stands in on a machine that has none.
const SoftWatchdog = "softdog"

// Module is a kernel module.
type Module struct {
	File    string   `json:"file"` // empty when built into the kernel
	Needs   []string `json:"needs"`
	Aliases []string `json:"aliases"` // patterns of the devices that it drives
}

// Index holds a kernel's modules by name.
type Index map[string]Module

// ReadIndex reads what depmod wrote in dir, such as lib/modules/6.1.0-9-amd64.
func ReadIndex(root fs.FS, dir string) (Index, error) {
	deps, errDeps := fs.ReadFile(root, dir+"/modules.dep")
	builtin, errBuiltin := fs.ReadFile(root, dir+"/modules.builtin")
	aliases, errAliases := fs.ReadFile(root, dir+"/modules.alias")
	if err := errors.Join(errDeps, errBuiltin, errAliases); err != nil {
		return nil, err
	}
	index := Index{}
	for file := range strings.FieldsSeq(string(builtin)) {
		index[nameOf(file)] = Module{}
	}
	for line := range strings.Lines(string(deps)) {
		if file, needs, ok := strings.Cut(line, ":"); ok {
			module := Module{File: path.Join(dir, file)}
			for need := range strings.FieldsSeq(needs) {
				module.Needs = append(module.Needs, nameOf(need))
			}
			index[nameOf(file)] = module
		}
	}
	for line := range strings.Lines(string(aliases)) {
		if f := strings.Fields(line); len(f) == 3 && f[0] == "alias" && index[f[2]].File != "" {
			module := index[f[2]]
			module.Aliases = append(module.Aliases, f[1])
			index[f[2]] = module
		}
	}
	// The card's driver would ask modprobe for its Ethernet half, which claims no device itself.
	if ethernet, ok := index["mlx4_en"]; ok {
		ethernet.Aliases = index["mlx4_core"].Aliases
		index["mlx4_en"] = ethernet
	}
	return index, nil
}

func nameOf(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// LoadOrder returns the loadable modules among names, each after those it needs.
func (index Index) LoadOrder(names ...string) []string {
	var order []string
	seen := map[string]bool{}
	var visit func([]string)
	visit = func(names []string) {
		for _, name := range names {
			if module := index[name]; module.File != "" && !seen[name] {
				seen[name] = true
				visit(module.Needs)
				order = append(order, name)
			}
		}
	}
	visit(names)
	return order
}

// DriversFor returns the modules that claim a device, given its modalias.
func (index Index) DriversFor(modalias string) []string {
	var names []string
	for name, module := range index {
		if slices.ContainsFunc(module.Aliases, func(pattern string) bool {
			matched, _ := path.Match(pattern, modalias) // a malformed pattern matches nothing
			return matched
		}) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
