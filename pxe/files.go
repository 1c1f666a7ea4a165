package pxe

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// The text of this goes to the client, so it names no path of ours.
var errNotFound = errors.New("file not found")

// download is a boot file on its way to a machine, by either protocol.
type download struct {
	File
	machine string
	name    string
	step    Step // that it completes, if any
}

// find knows a machine by its address, so all use the same names.
func (s *Server) find(ip netip.Addr, asked string) (download, error) {
	machine, known := s.cfg.Inventory.ByIP(ip.Unmap())
	if !known || machine.Boot == nil {
		return download{}, errNotFound
	}
	d := download{machine: machine.Name, name: fileName(asked)}
	switch d.name {
	case biosLoader, uefiLoader:
		loader, err := os.ReadFile(filepath.Join(s.cfg.LoaderDir, d.name))
		if d.step = Loader; err != nil {
			s.report(d, fmt.Errorf("%w: apt install ipxe", err))
			return d, errNotFound
		}
		d.File = fileOf(string(loader))
	case ShimLoader:
		d.File, d.step = machine.Boot.Shim, Loader
	case grubLoader:
		d.File = machine.Boot.GRUB
	case keyManager:
		d.File = machine.Boot.KeyManager
	case scriptName, grubConfig:
		text, err := script(d.name, s.cfg.Address.Addr(), machine.Boot.Args())
		if err != nil {
			s.report(d, err)
			text = map[string]string{scriptName: giveUpScript, grubConfig: grubGiveUp}[d.name]
		}
		d.File = fileOf(text)
	case kernelName:
		d.File, d.step = machine.Boot.Kernel, Kernel
	case initrdName:
		d.File, d.step = machine.Boot.Initrd, Initrd
	}
	if d.Size == 0 {
		return d, errNotFound
	}
	return d, nil
}

// report tells the Inventory how a download has ended.
func (s *Server) report(d download, err error) {
	switch {
	case err != nil:
		s.cfg.Log.Warn("sending a boot file", "node", d.machine, "file", d.name, "err", err)
		step := Failed
		if d.step == Loader {
			step = Broken
		}
		s.cfg.Inventory.Observe(d.machine, step, d.name+": "+err.Error())
	case d.step != "":
		s.cfg.Inventory.Observe(d.machine, d.step, d.name)
	}
}

// fileName finds what a request means. Firmware adds slashes of either kind,
// changes case, and may read past the end of the name into a 0xff.
func fileName(asked string) string {
	if junk := strings.IndexFunc(asked, unprintable); junk >= 0 {
		asked = asked[:junk]
	}
	return strings.ToLower(strings.TrimPrefix(path.Clean(strings.ReplaceAll(asked, `\`, "/")), "/"))
}

func unprintable(r rune) bool { return r <= ' ' || r > '~' }

func fileOf(content string) File {
	return File{int64(len(content)), func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }}
}
