// Package systemd holds the units of the bastion and the nodes, and installs them.
package systemd

import (
	"bytes"
	"embed"
	"net/netip"
	"os"
	"path/filepath"
	"text/template"

	"bastionctl/internal/durable"
)

const unitDir = "/etc/systemd/system"

//go:embed units
var units embed.FS

// Settings fill in the units.
type Settings struct {
	Binary string
	Port   uint16 // of the SSH proxy
	User   string // that it runs as

	Address netip.Addr // of an adopted node
}

// Running reports whether systemd is this machine's init.
func Running() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func render(name string, settings Settings) ([]byte, error) {
	unit, err := template.ParseFS(units, "units/"+name)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = unit.Execute(&text, settings)
	return text.Bytes(), err
}

// writeUnit reports whether the file was different before.
func writeUnit(name string, settings Settings) (changed bool, err error) {
	text, err := render(name, settings)
	if path := filepath.Join(unitDir, name); err == nil && !durable.Holds(path, text) {
		return true, durable.WriteFile(path, text, 0o644)
	}
	return false, err
}
