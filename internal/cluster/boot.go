package cluster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

// trail is what has been seen of a node's boots since it last had a link.
type trail struct {
	step      pxe.Step
	at        time.Time
	client    string // that last asked for an address
	loader    string // the last
	repeated  bool   // it was the one before, too
	loaders   int    // sent since the last initramfs
	loaderRan bool   // since then
	kernels   int
}

// Signed reports whether a node's UEFI is to get shim and GRUB, which Secure Boot
// needs and which are slower than iPXE. When one leads to no boot, the other is tried:
// after two shims, since firmware that refuses iPXE does not ask again.
func (c *Cluster) Signed(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch n := c.nodes[name]; {
	case n == nil:
		return true
	case n.trail.loaders > 0 && !n.trail.loaderRan:
		return n.trail.loader != pxe.ShimLoader || !n.Unlocked && !n.trail.repeated
	default:
		return !n.Unlocked
	}
}

// Offered records that a node's firmware, or its loader, has asked for an address.
func (c *Cluster) Offered(name, mac, client string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[name]; n != nil && n.link == nil {
		n.bootMAC, n.trail.client, n.trail.loaderRan = mac, client, n.trail.loaderRan || client == pxe.IPXE
		c.follow(n, pxe.Offered, "address offered to "+client)
	}
}

// Observe records a later step of a node's boot.
func (c *Cluster) Observe(name string, step pxe.Step, detail string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || n.link != nil {
		return
	}
	switch detail = plain(detail); step {
	case pxe.Loader:
		n.trail.repeated = n.trail.loaders > 0 && n.trail.loader == detail
		n.trail.loader, detail = detail, "loader "+detail+" sent"
		n.trail.loaders++
	case pxe.Kernel:
		detail = "kernel sent"
		n.trail.kernels++
	case pxe.Initrd:
		detail, n.trail.loaders, n.trail.loaderRan = "initramfs sent", 0, false
	case pxe.Failed, pxe.Broken:
		detail = "a boot file could not be sent: " + detail
	case pxe.Declined:
		detail = "another machine answers at its address, " + detail + ": find it with `ip neighbour`"
	}
	c.follow(n, step, detail)
}

func (c *Cluster) follow(n *node, step pxe.Step, text string) {
	n.trail.step, n.trail.at = step, c.Now()
	c.sign(n, string(step), text)
}

// sign ignores a linked node: its users could otherwise fill the record by
// asking for boot files, and its own reports say more.
func (c *Cluster) sign(n *node, kind, text string) {
	if n.link != nil {
		return
	}
	if text != n.sign {
		c.tell(n.Name, kind, "%s", text)
	}
	n.sign, n.signTime = text, c.Now()
	c.tellState(n)
}

// Each wait allows for a switch port that blocks for 50 s whenever a driver resets the link.
const (
	firmwareStall = 30 * time.Second
	loaderStall   = 2 * time.Minute
	kernelStall   = 4 * time.Minute

	loaderLoop, kernelLoop = 5, 3
	unansweredWakes        = 8
)

// cause returns the likely reason why a node that is wanted has no link, if there is one yet.
func (n *node) cause(now time.Time) string {
	t, waited := n.trail, now.Sub(n.trail.at)
	switch {
	case n.link != nil || !n.wantedOn() || n.rescue.alive(now):
		return ""
	case t.kernels >= kernelLoop:
		return fmt.Sprintf("it has fetched its kernel %d times and init has never called: the kernel panics or the machine resets, so look at its console", t.kernels)
	case t.loaders >= loaderLoop && t.loaderRan:
		return fmt.Sprintf("it has fetched the loader %d times and never the kernel: something blocks TCP port %d, so run `bastionctl doctor`", t.loaders, pxe.HTTPPort)
	case t.loaders >= loaderLoop:
		return fmt.Sprintf("it has fetched the loader %d times and never the kernel: %s", t.loaders, t.loaderFault())
	case t.step == pxe.Offered && t.client == pxe.IPXE && waited > loaderStall:
		return fmt.Sprintf("its loader has an address but fetches nothing: something blocks TCP port %d, or another DHCP server answered, so run `bastionctl doctor`", pxe.HTTPPort)
	case t.step == pxe.Offered && t.client != pxe.IPXE && waited > firmwareStall:
		return "its firmware was offered an address and fetched no loader: a firewall blocks that, or another DHCP server answered, so run `bastionctl doctor`"
	case t.step == pxe.Loader && waited > loaderStall:
		return "it took the loader and fell silent: " + t.loaderFault()
	case t.step == pxe.Kernel && waited > kernelStall:
		return "it took the kernel and not the initramfs: look at its console"
	case t.step == pxe.Initrd && waited > kernelStall:
		return "it has its kernel and init has not called: the image lacks the driver or firmware for its network card, or the kernel hangs, so look at its console"
	case t.step == "" && n.wakes >= unansweredWakes && n.Key == nil:
		return "it has not asked for an address: unless it is still in its self-test, check its MAC against `bastionctl node discover`, its cable, and that network boot and Wake-on-LAN are on"
	}
	return ""
}

func (t trail) loaderFault() string {
	if strings.HasPrefix(t.client, "UEFI") {
		return "Secure Boot probably refuses it: that needs PXE and not HTTP boot, Microsoft's key for third parties in the firmware, " +
			"and shim-signed and grub-efi-amd64-signed in the image"
	}
	return "its switch port may block for too long after a link comes up, so make that an edge port (portfast)"
}

// tellCause puts a likely cause on the timeline, once for each stall.
func (c *Cluster) tellCause(n *node) {
	cause := n.cause(c.Now())
	if kind := wire.Gist(cause); kind != n.toldCause {
		if n.toldCause = kind; cause != "" {
			c.tell(n.Name, "stalled", "%s", cause)
		}
	}
}

// tellLog puts init's own messages on the timeline. A report holds all those of its boot.
func (c *Cluster) tellLog(n *node, log []string) {
	if len(log) < len(n.initLog) || !slices.Equal(log[:len(n.initLog)], n.initLog) {
		n.initLog = nil
	}
	for _, line := range log[len(n.initLog):] {
		c.tell(n.Name, "init", "%s", line)
	}
	n.initLog = log
}
