package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
)

// Node is a compute server: a VM, or a light one made of namespaces that hold
// the real agent and a real sshd.
type Node struct {
	Name, MAC string
	VM, UEFI  bool
	HTTPBoot  bool   // its UEFI has that in place of PXE
	PlainROM  bool   // its BIOS fetches the loader
	Card      string // QEMU's name for it, by default virtio's
	SpareCard bool   // another, with no cable, comes first
	Drives    []Drive
	lab       *Lab

	mu        sync.Mutex // guards all below
	box       *box       // nil while it is off
	unplugged bool
	netboot   bool
	secure    bool
	starts    int
}

func newNode(l *Lab, i int) *Node {
	return &Node{
		Name: fmt.Sprintf("gpu%02d", i+1), MAC: fmt.Sprintf("52:54:00:00:%02x:%02x", (i+1)>>8, (i+1)&0xff),
		VM: i < l.VMs, UEFI: i < l.VMs && i%2 == 1, lab: l, netboot: true, Drives: []Drive{{Serial: fmt.Sprintf("SN-gpu%02d", i+1)}},
	}
}

// PowerOn starts the node if it is off and has mains, as its button or a magic packet does.
func (n *Node) PowerOn() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.box != nil || n.unplugged {
		return
	}
	n.starts++
	start := n.startLight
	if n.VM {
		start = n.startVM
	}
	cmd, err := start()
	if err != nil {
		fmt.Fprintf(n.lab.Out, "lab: starting %s: %v\n", n.Name, err)
		n.stop()
		return
	}
	go n.await(cmd, n.box)
}

// await switches the node off when its program ends. A light node that ends well is rebooting.
func (n *Node) await(cmd *exec.Cmd, b *box) {
	err := cmd.Wait()
	n.mu.Lock()
	ended := n.box == b
	if ended {
		n.stop()
	}
	n.mu.Unlock()
	if ended && err == nil && !n.VM {
		n.PowerOn()
	}
}

// stop takes a light node's cable first, so that its sockets do not say goodbye.
func (n *Node) stop() {
	if n.box == nil {
		return
	}
	if !n.VM {
		_ = n.lab.switches.sh("ip link delete %s", n.Name) // it may have failed to get one
	}
	n.box.close()
	n.box = nil
}

// Unplug cuts the node's power, without warning.
func (n *Node) Unplug() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unplugged = true
	n.stop()
}

// Plug brings mains back. The node stays off until it is woken.
func (n *Node) Plug() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unplugged = false
}

// SetNetboot turns a VM's network boot on or off, from its next start.
func (n *Node) SetNetboot(on bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.netboot = on
}

// Starts returns how often the node has been switched on.
func (n *Node) Starts() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.starts
}

// On reports whether the node is switched on.
func (n *Node) On() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.box != nil
}

// Root returns a root shell on a light node that is on.
func (n *Node) Root() Shell {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.box.shell(n.Name + "#")
}

// Console returns all that the node has printed.
func (n *Node) Console() string {
	text, _ := os.ReadFile(n.lab.path(n.Name + ".log")) // none yet if it never started
	return string(text)
}

func (n *Node) startVM() (*exec.Cmd, error) {
	argv, err := n.vm()
	if err != nil {
		return nil, err
	}
	if n.box, err = newBox(n.lab.switches); err != nil {
		return nil, err
	}
	return n.box.start(n.lab.path(n.Name+".log"), argv...)
}

// startLight runs the cache's tree, fresh at each boot, with a directory for a disk.
func (n *Node) startLight() (cmd *exec.Cmd, err error) {
	l := n.lab
	if err := errors.Join(os.RemoveAll(l.path(n.Name)), os.MkdirAll(n.Disk(), 0o700)); err != nil {
		return nil, err
	}
	if n.box, err = newBox(nil, l.cache.path("light"), l.path(n.Name), n.Disk(), "/var/lib/bastion", l.path("homes"), "/nfs", l.Share(""), "/mnt"); err != nil {
		return nil, err
	}
	if err := errors.Join(
		n.box.standIn("/usr/sbin/mount.nfs", "mount.nfs"), n.box.standIn("/usr/bin/systemctl", "systemctl"),
		l.plug(n.box, n.Name, n.switchName(), "eth0", n.MAC),
	); err != nil {
		return nil, err
	}
	return n.box.start(l.path(n.Name+".log"), "/mnt/light")
}

func (n *Node) switchName() string {
	if slices.Contains(n.lab.Far, n.Name) {
		return far
	}
	return lan
}

// standIn replaces a program that needs what namespaces lack.
func (b *box) standIn(program, name string) error {
	return errors.Join(os.Remove(b.path(program)), os.WriteFile(b.path(program), []byte(script(name)), 0o755))
}
