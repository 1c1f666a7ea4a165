package daemon

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"

	"bastionctl/images"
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
	manifest       *images.Manifest // of the kernel alone
	kernel, initrd pxe.File
}

func newInventory(d *daemon) *inventory {
	return &inventory{daemon: d, init: images.InitArchive(d.binary.Content), boots: map[images.Hash]bootFiles{}}
}

func (v *inventory) ByMAC(mac net.HardwareAddr) (pxe.Machine, bool) {
	return v.machine(v.cluster.ByMAC(mac.String()))
}

func (v *inventory) ByIP(ip netip.Addr) (pxe.Machine, bool) { return v.machine(v.cluster.ByIP(ip)) }

func (v *inventory) machine(n cluster.Node, found bool) (pxe.Machine, bool) {
	machine := pxe.Machine{Name: n.Name, IP: n.IP}
	order := n.BootOrder()
	if order.Number == 0 {
		return machine, found
	}
	files, err := v.bootFiles(order.Image)
	if err != nil {
		v.log.Error("nothing to boot", "node", n.Name, "error", err)
		return machine, true
	}
	machine.Boot = &pxe.Boot{Args: func() []string { return v.args(n, files.manifest) }, Kernel: files.kernel, Initrd: files.initrd}
	return machine, true
}

func (v *inventory) args(n cluster.Node, manifest *images.Manifest) []string {
	order, network := n.BootOrder(), v.cfg.Network.Address
	params := wire.Params{
		Cluster: v.cluster.ID, Node: n.ID, MAC: v.cluster.BootMAC(n), Address: netip.PrefixFrom(n.IP, network.Bits()),
		Bastion: network.Addr(), BastionKey: keys.Public(v.key), Kernel: manifest.BootID(order.KernelArgs), From: wire.FromNetwork,
	}
	if n.NetbootDue() {
		params.Trial = order.Number
	}
	return params.Args(order.KernelArgs)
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
	v.boots[image] = bootFiles{&images.Manifest{Kernel: manifest.Kernel}, v.file(nil, manifest.Kernel), v.file(v.init, manifest.Initramfs)}
	return v.boots[image], nil
}

func (v *inventory) file(head []byte, blob images.Blob) pxe.File {
	return pxe.File{Size: int64(len(head)) + blob.Size(), Open: func() (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(bytes.NewReader(head), v.images.Open(blob))), nil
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
