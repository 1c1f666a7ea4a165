package images

import (
	_ "embed" // for the stock recipe
	"fmt"
	"regexp"
)

// StockRecipe builds the image that `image build` makes by default.
//
//go:embed recipes/debian.toml
var StockRecipe []byte

// Recipe says how to build an image from Debian's packages.
type Recipe struct {
	Suite          string   `toml:"suite"`
	Mirror         string   `toml:"mirror"`
	SecurityMirror string   `toml:"security_mirror"`
	Packages       []string `toml:"packages"`
	Commands       []string `toml:"commands"`
}

var (
	suiteName   = regexp.MustCompile(`^[a-z]+$`)
	mirrorURL   = regexp.MustCompile(`^https?://[^\s#]+$`)
	packageName = regexp.MustCompile(`^[a-z0-9][a-zA-Z0-9+.:~=/-]+$`) // with =VERSION or /SUITE
)

// Validate refuses what would fail late or be read as an option.
func (r Recipe) Validate() error {
	if !suiteName.MatchString(r.Suite) {
		return fmt.Errorf("suite %q is not the name of a release, such as \"bookworm\"", r.Suite)
	}
	if !mirrorURL.MatchString(r.Mirror) {
		return fmt.Errorf("mirror %q is not an http or https address", r.Mirror)
	}
	if r.SecurityMirror != "" && !mirrorURL.MatchString(r.SecurityMirror) {
		return fmt.Errorf("security_mirror %q is not an http or https address", r.SecurityMirror)
	}
	for _, name := range r.Packages {
		if !packageName.MatchString(name) {
			return fmt.Errorf("%q is not the name of a package", name)
		}
	}
	return nil
}

func (r Recipe) aptSources() string {
	sources := fmt.Sprintf("deb %s %s main\n", r.Mirror, r.Suite)
	if r.SecurityMirror != "" {
		sources += fmt.Sprintf("deb %s %s-security main\n", r.SecurityMirror, r.Suite)
	}
	return sources
}
