package daemon

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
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
	text := mac.String()
	return v.machine(func(n cluster.Node) bool { return slices.Contains(n.MACs, text) })
}

func (v *inventory) ByIP(ip netip.Addr) (pxe.Machine, bool) {
	return v.machine(func(n cluster.Node) bool { return n.IP == ip })
}

func (v *inventory) machine(match func(cluster.Node) bool) (pxe.Machine, bool) {
	n, found := v.cluster.Find(match)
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
	network := v.cfg.Network.Address
	params := wire.Params{
		Cluster: v.cluster.ID, Node: n.ID, MAC: n.MACs[0], Address: netip.PrefixFrom(n.IP, network.Bits()),
		Bastion: network.Addr(), BastionKey: keys.Public(v.key), Kernel: files.manifest.BootID(order.KernelArgs), From: wire.FromNetwork,
	}
	if n.NetbootDue() {
		params.Trial = order.Number
	}
	machine.Boot = &pxe.Boot{Args: params.Args(order.KernelArgs), Kernel: files.kernel, Initrd: files.initrd}
	return machine, true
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

func (v *inventory) Observe(name string, step pxe.Step, detail string) {
	if step == pxe.Initrd || step == pxe.Failed {
		if err := v.cluster.NetbootSent(name); err != nil {
			v.log.Error("the network will serve an untried kernel again", "node", name, "error", err)
		}
	}
	text := detail
	switch step {
	case pxe.Stranger:
		v.cluster.Stranger(detail)
		return
	case pxe.Initrd:
		return
	case pxe.Failed:
		text = "a boot file could not be sent: " + detail
	case pxe.Offered:
		text = "address offered to " + detail
	case pxe.Loader, pxe.Kernel:
		text = strings.Join(strings.Fields(string(step)+" "+detail+" sent"), " ")
	}
	v.cluster.Sign(name, string(step), text)
}
