package daemon

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"weak"

	"bastionctl/images"
	"bastionctl/images/cmdline"
	"bastionctl/internal/cluster"
	"bastionctl/internal/keys"
	"bastionctl/internal/wire"
	"bastionctl/power"
	"bastionctl/pxe"
)

func (d *daemon) wake(n cluster.Node) (err error) {
	for _, text := range n.MACs {
		mac, _ := net.ParseMAC(text) // checked when the node was added
		err = errors.Join(err, power.Wake(d.cfg.Network.LAN, d.cfg.Network.Address, mac))
	}
	return err
}

// inventory shows the cluster to the boot servers.
type inventory struct {
	*daemon
	init []byte // the archive that makes our binary a node's init

	mu    sync.Mutex // guards boots
	boots map[images.Hash]bootFiles
}

type bootFiles struct {
	pxe.Boot
	manifest *images.Manifest // of the kernel alone
}

func newInventory(d *daemon) *inventory {
	return &inventory{daemon: d, init: images.InitArchive(d.binary.Content), boots: map[images.Hash]bootFiles{}}
}

func (v *inventory) ByMAC(mac net.HardwareAddr) (pxe.Machine, bool) {
	n, found := v.cluster.ByMAC(mac.String())
	return v.machine(n), found
}

func (v *inventory) ByIP(ip netip.Addr) (pxe.Machine, bool) {
	if n, found := v.cluster.ByIP(ip); found {
		return v.machine(n), true
	}
	mac, image, due := v.cluster.Inspected(ip)
	if !due {
		return pxe.Machine{}, false
	}
	stranger := cluster.Node{Name: mac, MACs: []string{mac}, IP: ip}
	return v.booting(stranger, wire.Order{Image: image.ID, KernelArgs: image.KernelArgs}, wire.JobInventory), true
}

func (v *inventory) machine(n cluster.Node) pxe.Machine {
	switch order := n.BootOrder(); {
	case n.Rescue != "":
		image, _ := v.cluster.Image(n.Rescue) // one that is in use cannot be removed
		return v.booting(n, wire.Order{Image: image.ID, KernelArgs: cmdline.Join(image.KernelArgs, v.cluster.KernelArgs(n.Name, n.Tags))}, wire.JobRescue)
	case order.Number != 0:
		return v.booting(n, order, "")
	default:
		return pxe.Machine{Name: n.Name, IP: n.IP}
	}
}

func (v *inventory) booting(n cluster.Node, order wire.Order, job string) pxe.Machine {
	machine := pxe.Machine{Name: n.Name, IP: n.IP}
	files, err := v.bootFiles(order.Image)
	if err != nil {
		v.log.Error("nothing to boot", "node", n.Name, "error", err)
		return machine
	}
	machine.Boot = &files.Boot
	machine.Boot.Signed = func() bool { return v.cluster.Signed(n.Name) }
	machine.Boot.Args = func() []string {
		params := v.params(n)
		if params.Kernel, params.From, params.Job = files.manifest.BootID(order.KernelArgs), wire.FromNetwork, job; n.NetbootDue() {
			params.Trial = order.Number
		}
		return params.Args(order.KernelArgs)
	}
	return machine
}

// params tell a machine who it is, and where its bastion is.
func (d *daemon) params(n cluster.Node) wire.Params {
	network := d.cfg.Network.Address
	return wire.Params{
		Cluster: d.cluster.ID, Node: n.ID, MAC: d.cluster.BootMAC(n), Address: netip.PrefixFrom(n.IP, network.Bits()),
		Bastion: network.Addr(), BastionKey: keys.Public(d.key),
	}
}

func (v *inventory) bootFiles(image images.Hash) (bootFiles, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if files, ok := v.boots[image]; ok {
		return files, nil
	}
	manifest, err := v.images.Manifest(image)
	if err != nil {
		return bootFiles{}, err
	}
	signed, signedErr := v.images.SignedLoaders(image)
	files := bootFiles{manifest: &images.Manifest{Kernel: manifest.Kernel}, Boot: pxe.Boot{
		Kernel: v.file(nil, manifest.Kernel), Initrd: v.file(v.init, manifest.Initramfs),
		Shim: v.file(signed.Shim, nil), GRUB: v.file(signed.GRUB, nil), KeyManager: v.file(signed.KeyManager, nil),
	}}
	if signedErr != nil { // importing the image again may mend it
		v.log.Warn("the image will not boot under Secure Boot", "error", signedErr)
	} else {
		v.boots[image] = files
	}
	return files, nil
}

// file unpacks a blob once for all the downloads that overlap, and keeps it no longer.
func (v *inventory) file(head []byte, blob images.Blob) pxe.File {
	type download struct {
		io.ReadCloser
		keep *[]byte
	}
	var mu sync.Mutex // guards shared
	var shared weak.Pointer[[]byte]
	return pxe.File{Size: int64(len(head)) + blob.Size(), Open: func() (io.ReadCloser, error) {
		mu.Lock()
		defer mu.Unlock()
		body := shared.Value()
		if body == nil {
			body = new(make([]byte, blob.Size()))
			if _, err := io.ReadFull(v.images.Open(blob), *body); err != nil {
				return nil, err
			}
			shared = weak.Make(body)
		}
		return download{io.NopCloser(io.MultiReader(bytes.NewReader(head), bytes.NewReader(*body))), body}, nil
	}}
}

func (v *inventory) Offered(name string, mac net.HardwareAddr, client string) {
	v.cluster.Offered(name, mac.String(), client)
}

func (v *inventory) Observe(name string, step pxe.Step, detail string) {
	if step == pxe.Initrd || step == pxe.Failed {
		if err := v.cluster.NetbootSent(name); err != nil {
			v.log.Error("the network will serve an untried kernel again", "node", name, "error", err)
		}
	}
	v.cluster.Observe(name, step, detail)
}
