package rig

import (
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

// drive returns QEMU's arguments for a disk. Killing QEMU loses what the guest
// has not written, as a power cut does, so the host need not flush.
func drive(id, path, format, card string) []string {
	return []string{
		"-drive", fmt.Sprintf("id=%s,file=%s,format=%s,if=none,cache=unsafe,discard=unmap", id, path, format),
		"-device", fmt.Sprintf("virtio-blk-pci,drive=%s,%s", id, card),
	}
}

const diskSize = 12 << 30

// vm returns the command that runs a node on real firmware, with the network first in its boot order.
func (n *Node) vm() ([]string, error) {
	card := "mac=" + n.MAC
	if n.netboot {
		card += ",bootindex=1"
	}
	if n.UEFI || !n.netboot {
		card += ",romfile=" // no iPXE in the card: OVMF has PXE of its own
	}
	network, err := n.lab.tap(n.Name, lan, card)
	if _, statErr := os.Stat(n.Disk()); statErr != nil {
		err = errors.Join(err, n.ReplaceDisk())
	}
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
		network = append(network, "-virtfs", "local,mount_tag=homes,security_model=passthrough,path="+n.lab.path("homes"))
	}
	return qemu(1, firmware, network, drive("disk", n.Disk(), "raw", "bootindex=2,serial="+n.Serial())), err
}

func (n *Node) variables() string { return n.lab.path(n.Name + ".nvram") }

// EnableSecureBoot gives a UEFI node that is off Microsoft's keys, and has it enforce them.
func (n *Node) EnableSecureBoot() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.secure = true
	return n.lab.switches.sh("cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd %q", n.variables())
}

// Disk returns the file that is a VM's disk.
func (n *Node) Disk() string { return n.lab.path(n.Name + ".disk") }

// Serial returns the serial number of a VM's disk.
func (n *Node) Serial() string { return "SN-" + n.Name }

// ReplaceDisk gives a node that is off a blank disk.
func (n *Node) ReplaceDisk() error {
	if err := os.RemoveAll(n.Disk()); err != nil || !n.VM {
		return err
	}
	return errors.Join(os.WriteFile(n.Disk(), nil, 0o600), os.Truncate(n.Disk(), diskSize))
}
