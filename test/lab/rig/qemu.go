package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
)

// accelerator uses KVM only where the CPU shows it: some machines have a
// /dev/kvm that does not work.
func accelerator() []string {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	_, err := os.Stat("/dev/kvm")
	return chooseAccelerator(string(cpus), err == nil)
}

var virtualization = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

func chooseAccelerator(cpuinfo string, hasDevice bool) []string {
	if hasDevice && virtualization.MatchString(cpuinfo) {
		return []string{"-accel", "kvm", "-cpu", "host"}
	}
	return []string{"-accel", "tcg"}
}

func qemu(cores int, args ...[]string) []string {
	return slices.Concat([]string{
		"qemu-system-x86_64", "-machine", "q35", "-smp", fmt.Sprint(cores), "-m", "1536",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci", "-device", "i6300esb",
	}, accelerator(), slices.Concat(args...))
}

// Drive is a disk of a VM.
type Drive struct {
	Serial     string
	Bus        string // nvme, sata or usb; by default virtio
	SectorSize int    // by default 512
}

// args are QEMU's for the disk. Killing QEMU loses what the guest has not
// written, as a power cut does, so the host need not flush.
func (d Drive) args(path, format string, position int) []string {
	model := map[string]string{"": "virtio-blk-pci", "nvme": "nvme", "sata": fmt.Sprint("ide-hd,bus=ide.", position), "usb": "usb-storage,removable=on"}[d.Bus]
	args := []string{
		"-drive", fmt.Sprintf("id=disk%d,file=%s,format=%s,if=none,cache=unsafe,discard=unmap", position, path, format),
		"-device", fmt.Sprintf("%s,drive=disk%d,serial=%s,bootindex=%d,logical_block_size=%d,physical_block_size=%[5]d", model, position, d.Serial, position+2, max(d.SectorSize, 512)),
	}
	if d.Bus == "usb" {
		return append([]string{"-device", "qemu-xhci"}, args...)
	}
	return args
}

const diskSize = 12 << 30

func (n *Node) drives() (args []string, err error) {
	for i, d := range n.Drives {
		if _, statErr := os.Stat(n.File(d)); statErr != nil {
			err = errors.Join(err, blank(n.File(d)))
		}
		args = append(args, d.args(n.File(d), "raw", i)...)
	}
	return args, err
}

func (n *Node) cards() (args []string, err error) {
	card := cmp.Or(n.Card, virtioCard) + ",mac=" + n.MAC
	if n.netboot && !n.PlainROM {
		card += ",bootindex=1"
	}
	if n.UEFI || !n.netboot {
		card += ",romfile=" // no iPXE in the card: OVMF has PXE of its own
	}
	if n.SpareCard {
		args = []string{"-device", cmp.Or(n.Card, virtioCard) + ",mac=52:54:00:ee:00:01,romfile="}
	}
	if n.netboot && n.PlainROM {
		// QEMU's only ROM is iPXE, which needs no loader. So that plays one that does.
		args = append(args, "-kernel", "/usr/lib/ipxe/ipxe.lkrn", "-append", "dhcp net1 || dhcp && chain tftp://"+BastionLAN+"/undionly.kpxe")
	}
	network, err := n.lab.tap(n.Name, lan, card)
	return append(args, network...), err
}

// vm returns the command that runs a node on real firmware, with the network first in its boot order.
func (n *Node) vm() ([]string, error) {
	network, cardErr := n.cards()
	drives, driveErr := n.drives()
	err := errors.Join(cardErr, driveErr)
	var firmware []string
	if n.UEFI {
		variables, code := n.variables(), "OVMF_CODE_4M.fd"
		if n.secure {
			code = "OVMF_CODE_4M.secboot.fd"
			firmware = []string{"-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"}
		}
		err = errors.Join(err, n.lab.switches.sh("cp --no-clobber /usr/share/OVMF/OVMF_VARS_4M.fd %q || true", variables))
		firmware = append(firmware,
			"-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/"+code,
			"-drive", "if=pflash,format=raw,file="+variables,
		)
	}
	if n.HTTPBoot {
		firmware = append(firmware, "-fw_cfg", "opt/org.tianocore/IPv4PXESupport,string=n", "-fw_cfg", "opt/org.tianocore/IPv6PXESupport,string=n")
	}
	if n.lab.NoNFS {
		network = append(network, n.lab.homesFor9P()...)
	}
	return qemu(1, firmware, network, drives), err
}

func (l *Lab) homesFor9P() []string {
	return []string{"-virtfs", "local,mount_tag=homes,security_model=passthrough,path=" + l.path("homes")}
}

func (n *Node) variables() string { return n.lab.path(n.Name + ".nvram") }

// EnableSecureBoot gives a UEFI node that is off Microsoft's keys, and has it enforce them.
func (n *Node) EnableSecureBoot() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.secure = true
	return n.lab.switches.sh("cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd %q", n.variables())
}

// File returns where one of a VM's disks is kept.
func (n *Node) File(d Drive) string { return n.lab.path(d.Serial + ".disk") }

// Disk returns the file that is a VM's first disk, or a light node's directory.
func (n *Node) Disk() string { return n.File(n.Drives[0]) }

// Serial returns the serial number of a VM's first disk.
func (n *Node) Serial() string { return n.Drives[0].Serial }

// ReplaceDisk gives a node that is off a blank disk.
func (n *Node) ReplaceDisk() error {
	if err := os.RemoveAll(n.Disk()); err != nil || !n.VM {
		return err
	}
	return blank(n.Disk())
}

func blank(path string) error {
	return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, diskSize))
}
