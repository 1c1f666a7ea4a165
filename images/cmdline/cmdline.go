// Package cmdline checks the kernel arguments that people give.
package cmdline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// MaxLength leaves room for init's own in the kernel's 2,048 bytes.
const MaxLength = 1200

// An argument passes through iPXE's and GRUB's scripts, which would interpret anything else.
var plainArg = regexp.MustCompile(`^\w[\w.,:=/+@-]*$`)

// Check refuses kernel arguments that would not arrive unchanged, or that would keep init from its work.
func Check(args string) error {
	if len(args) > MaxLength {
		return fmt.Errorf("the kernel arguments are longer than %d bytes", MaxLength)
	}
	for arg := range strings.FieldsSeq(args) {
		name, _, _ := strings.Cut(arg, "=")
		if !plainArg.MatchString(arg) {
			return fmt.Errorf("the kernel argument %.80q may hold only letters, digits and _.,:=/+@-", arg)
		}
		if strings.HasPrefix(name, "bastion.") || slices.Contains([]string{"init", "rdinit", "initrd", "root", "panic"}, name) {
			return fmt.Errorf("the kernel argument %s is bastionctl's to set: take it out", name)
		}
	}
	return nil
}

// Join makes one line of several.
func Join(lines ...string) string {
	return strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
}
