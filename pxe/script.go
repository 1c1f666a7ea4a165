package pxe

import (
	"fmt"
	"net/netip"
	"strings"
)

// Under UEFI, iPXE starts the command line with the kernel's file name. The dot
// in it keeps Linux from passing that word on to init as an argument.
const (
	scriptName = "boot.ipxe"
	kernelName = "kernel.img"
	initrdName = "initrd.img"
)

// Only a failure sends firmware on to the disk: to UEFI, exit 0 means that the
// boot is done, and it opens its setup menu.
const giveUpScript = "#!ipxe\nexit 1\n"

// Under UEFI the kernel loads its initramfs itself, by the name in initrd=.
const bootScript = `#!ipxe
kernel %[1]s %[2]s || exit 1
initrd --name %[3]s %[4]s || exit 1
boot || exit 1
exit 1
`

// Signed GRUB need not have HTTP, so it fetches from where it came.
const grubScript = `linux /%s %s
initrd /%s
boot
` + grubGiveUp

// GRUB's exit always tells of success, so it starts over instead.
const grubGiveUp = "reboot\n"

// script returns iPXE's or GRUB's script that starts the kernel with args.
func script(name string, server netip.Addr, args []string) (string, error) {
	for _, arg := range args {
		if !literal(arg) {
			return "", fmt.Errorf("kernel argument %q would not pass through the loader unchanged", arg)
		}
	}
	if name == grubConfig {
		return fmt.Sprintf(grubScript, kernelName, strings.Join(args, " "), initrdName), nil
	}
	cmdline := strings.Join(append([]string{"initrd=" + initrdName}, args...), " ")
	return fmt.Sprintf(bootScript, bootURL(server, kernelName), cmdline, initrdName, bootURL(server, initrdName)), nil
}

// literal reports whether both loaders take arg as one word of plain text.
// iPXE's scripts have no way of quoting one that is not.
func literal(arg string) bool {
	return arg != "" && arg[0] != '#' &&
		!strings.ContainsFunc(arg, unprintable) && !strings.ContainsAny(arg, `$\"';|&<>{}`)
}

func bootURL(server netip.Addr, name string) string {
	return fmt.Sprintf("http://%s:%d/%s", server, HTTPPort, name)
}
