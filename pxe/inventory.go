package pxe

import (
	"io"
	"net"
	"net/netip"
)

// Inventory knows the machines that may be answered, and hears how their
// boots go. Its methods are called concurrently and must not block.
type Inventory interface {
	ByMAC(net.HardwareAddr) (Machine, bool)
	// ByIP may also return a borrower from the Pool, if that has something to boot.
	ByIP(netip.Addr) (Machine, bool)
	// Offered reports that firmware or iPXE has asked for an address through one of a machine's cards.
	Offered(name string, mac net.HardwareAddr, client string)
	// Observe reports a later step of a machine's boot.
	Observe(name string, step Step, detail string)
}

// Machine is a known computer with a fixed address.
type Machine struct {
	Name string
	IP   netip.Addr
	Boot *Boot // nil: it gets its address, but no loader or script
}

// Boot is the Linux system that a machine should start. Anyone at the
// machine's address can read it, so it must hold no secret.
type Boot struct {
	Args           func() []string
	Kernel, Initrd File

	// Secure Boot refuses iPXE. The other way under UEFI is shim and GRUB, if Signed says so.
	Signed                 func() bool
	Shim, GRUB, KeyManager File
}

func (b *Boot) signed() bool { return b.Shim.Size > 0 && b.Signed() }

// File is content to serve. Open is called once for each download.
type File struct {
	Size int64
	Open func() (io.ReadCloser, error)
}

// Step is something that was seen of a boot.
type Step string

// The steps of a boot in order, then the ways for one to fail.
const (
	Offered     Step = "offer"       // firmware or iPXE was offered an address
	Loader      Step = "loader"      // the whole loader was sent
	Kernel      Step = "kernel"      // the whole kernel was sent
	Initrd      Step = "initrd"      // and then the whole initramfs
	Failed      Step = "unsent"      // a boot file was not
	Broken      Step = "broken"      // nor the loader, which firmware may ask for again
	Declined    Step = "declined"    // the machine found its address in use
	Unsupported Step = "unsupported" // we have no loader for this firmware
)
