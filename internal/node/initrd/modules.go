package initrd

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bastionctl/images/kmod"
)

// modules does the work of udev and modprobe, which the initramfs lacks.
type modules struct {
	index      kmod.Index
	log        *slog.Logger
	tried      map[string]bool // modules by name, and devices by path
	parameters map[string]string
}

func loadModules(cmdline string, log *slog.Logger) (*modules, error) {
	m := &modules{log: log, tried: map[string]bool{}, parameters: map[string]string{}}
	// The kernel gives arguments such as ixgbe.allow_unsupported_sfp=1 only to what is built in.
	for arg := range strings.FieldsSeq(cmdline) {
		if name, parameter, ok := strings.Cut(arg, "."); ok {
			m.parameters[strings.ReplaceAll(name, "-", "_")] += " " + parameter
		}
	}
	encoded, err := os.ReadFile("/" + kmod.IndexPath)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded, &m.index); err != nil {
		return nil, err
	}
	m.load(slices.Concat(kmod.Helpers, kmod.Essential))
	m.loadDrivers()
	return m, nil
}

// loadDrivers goes on while drivers bring new devices, as a controller does its disks.
func (m *modules) loadDrivers() {
	for found := true; found; {
		found = false
		devices, _ := filepath.Glob("/sys/bus/*/devices/*/modalias") // fails only on a bad pattern
		for _, device := range devices {
			if m.tried[device] {
				continue
			}
			m.tried[device], found = true, true
			if alias, err := os.ReadFile(device); err == nil {
				m.load(m.index.DriversFor(strings.TrimSpace(string(alias))))
			}
		}
	}
}

// load only logs a failure: if the module mattered, a later step says what is missing.
func (m *modules) load(names []string) {
	for _, name := range m.index.LoadOrder(names...) {
		if m.tried[name] {
			continue
		}
		m.tried[name] = true
		f, err := os.Open("/" + m.index[name].File)
		if err == nil {
			err = unix.FinitModule(int(f.Fd()), strings.TrimSpace(m.parameters[name]), 0)
			f.Close()
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			m.log.Warn("loading a module", "module", name, "error", err)
		}
	}
}
