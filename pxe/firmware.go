package pxe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
)

// DefaultLoaderDir is where Debian's and Ubuntu's ipxe package puts the loaders.
const DefaultLoaderDir = "/usr/lib/ipxe"

// Both loaders drive the NIC through the firmware that fetched them, so they
// need no driver of their own.
const (
	biosLoader = "undionly.kpxe"
	uefiLoader = "snponly.efi"
)

// ShimLoader is the first of the files for Secure Boot.
const ShimLoader = "shimx64.efi"

// The names that shim and GRUB ask for are built into them.
const (
	grubLoader = "grubx64.efi"
	keyManager = "mmx64.efi" // without it, shim halts when a key waits to be enrolled
	grubConfig = "grub/grub.cfg"
)

// CheckLoaders reports whether dir holds a loader for each kind of firmware.
func CheckLoaders(dir string) error {
	for _, name := range []string{biosLoader, uefiLoader} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("finding the network boot loader: %w; install it with `apt install ipxe`", err)
		}
	}
	return nil
}

// IPXE is how Inventory.Offered names the loader.
const IPXE = "iPXE"

// A client is the kind of program that sent a DHCP request.
type client string

const (
	system   client = "operating system"
	bios     client = "BIOS"
	uefi     client = "UEFI"
	uefiHTTP client = "UEFI HTTP"
	ipxe     client = IPXE // one that can fetch and start a kernel
	foreign  client = "unsupported firmware"
)

// iPXE's private option, and the sub-options of it that we use.
const (
	optionIPXE     = dhcpv4.GenericOptionCode(175)
	featureHTTP    = dhcpv4.GenericOptionCode(0x13)
	featureBzImage = dhcpv4.GenericOptionCode(0x18)
	featureEFI     = dhcpv4.GenericOptionCode(0x24)
	noProxyDHCP    = 0xb0
)

// Firmware begins its vendor class with one of these.
const (
	pxeClient  = "PXEClient"
	httpClient = "HTTPClient"
)

func classify(req *dhcpv4.DHCPv4) client {
	switch class := req.ClassIdentifier(); {
	case strings.HasPrefix(class, httpClient) && slices.Contains(req.ClientArch(), iana.EFI_X86_64_HTTP):
		return uefiHTTP
	case strings.HasPrefix(class, httpClient):
		return foreign
	case !strings.HasPrefix(class, pxeClient):
		return system
	}
	firmware := firmwareOf(req.ClientArch())
	if firmware != foreign && canStartKernel(req) {
		return ipxe
	}
	return firmware
}

func firmwareOf(archs []iana.Arch) client {
	if len(archs) == 0 {
		return bios // ROMs older than the option
	}
	for _, arch := range archs {
		switch arch {
		case iana.INTEL_X86PC:
			return bios
		case iana.EFI_X86_64, iana.EFI_BC: // RFC 4578 swapped 7 and 9, so x64 firmware sends either
			return uefi
		}
	}
	return foreign
}

// canStartKernel goes by iPXE's list of features and not by its user class,
// which some able NIC ROMs leave out and some cut-down builds send.
func canStartKernel(req *dhcpv4.DHCPv4) bool {
	features := dhcpv4.Options{}
	if features.FromBytes(req.Options.Get(optionIPXE)) != nil {
		return false
	}
	return features.Has(featureHTTP) && (features.Has(featureBzImage) || features.Has(featureEFI))
}
