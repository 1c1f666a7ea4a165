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

// script returns the iPXE script that starts the kernel with args.
func script(server netip.Addr, args []string) (string, error) {
	for _, arg := range args {
		if !literal(arg) {
			return "", fmt.Errorf("kernel argument %q would not pass through iPXE unchanged", arg)
		}
	}
	cmdline := strings.Join(append([]string{"initrd=" + initrdName}, args...), " ")
	return fmt.Sprintf(bootScript, bootURL(server, kernelName), cmdline, initrdName, bootURL(server, initrdName)), nil
}

// literal reports whether iPXE takes arg as one word of plain text. Its
// scripts have no way of quoting one that is not.
func literal(arg string) bool {
	return arg != "" && arg[0] != '#' &&
		!strings.ContainsFunc(arg, unprintable) && !strings.ContainsAny(arg, `$\"';`) &&
		!strings.Contains(arg, "||") && !strings.Contains(arg, "&&")
}

func bootURL(server netip.Addr, name string) string {
	return fmt.Sprintf("http://%s:%d/%s", server, HTTPPort, name)
}
