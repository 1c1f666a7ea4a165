package diff

import (
	"fmt"
	"strings"
	"testing"
)

const status = `Package: bash
Status: install ok installed
Architecture: amd64
Version: 5.2
Description: a shell
 Version: not this

Package: nano
Status: deinstall ok config-files
Architecture: amd64
Version: 7.2

Package: libc6
Status: hold ok installed
Architecture: i386
Version: 2.36
`

func TestOnlyInstalledPackagesCount(t *testing.T) {
	if got := fmt.Sprint(parseStatus(status)); got != "map[bash:5.2 libc6:i386:2.36]" {
		t.Errorf("got %s", got)
	}
}

func FuzzParseStatus(f *testing.F) {
	f.Add(status)
	f.Fuzz(func(t *testing.T, text string) {
		for name, version := range parseStatus(text) {
			if strings.Contains(name+version, "\n") {
				t.Errorf("%q has the version %q", name, version)
			}
		}
	})
}
