package images

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"bastionctl/images/cmdline"
)

//go:embed recipes
var recipes embed.FS

// DefaultRecipe is the base of a recipe that names none.
const DefaultRecipe = "debian"

// StockRecipes returns the names of the recipes that come with the program.
func StockRecipes() (names []string) {
	files, _ := recipes.ReadDir("recipes") // it is embedded
	for _, f := range files {
		names = append(names, strings.TrimSuffix(f.Name(), ".toml"))
	}
	return names
}

// StockRecipe returns the text of one of them.
func StockRecipe(name string) ([]byte, error) {
	if !slices.Contains(StockRecipes(), name) {
		return nil, fmt.Errorf("no stock recipe is named %.80q: there are %s", name, strings.Join(StockRecipes(), ", "))
	}
	return recipes.ReadFile("recipes/" + name + ".toml")
}

// Recipe says how to build an image. Its steps run in the order of its fields,
// after all those of its base.
type Recipe struct {
	Base string `toml:"base"`

	Suite          string  `toml:"suite"`
	Mirror         string  `toml:"mirror"`
	SecurityMirror *string `toml:"security_mirror"` // empty for none

	Files    map[string]File `toml:"files"` // by their paths in the image
	Prepare  []string        `toml:"prepare"`
	Packages []string        `toml:"packages"`
	Commands []string        `toml:"commands"`

	KernelArgs string `toml:"kernel_args"` // after those of the base
}

// File is a file to put in an image, given as text or by a path on this machine.
type File struct {
	Text *string `toml:"text"`
	From string  `toml:"from"`
	Mode string  `toml:"mode"`
}

// Plan is a recipe after its bases, the first of which installs the system.
type Plan []Recipe

// Decoder reads a TOML file into a struct, with errors that name the file.
type Decoder func(name string, text []byte, into any) error

// ReadPlan reads and checks a recipe and its bases. Files are looked for from dir.
func ReadPlan(name string, text []byte, dir string, decode Decoder) (Plan, error) {
	var r Recipe
	if err := decode(name, text, &r); err != nil {
		return nil, err
	}
	for to, f := range r.Files {
		if f.From != "" && !filepath.IsAbs(f.From) {
			f.From = filepath.Join(dir, f.From)
			r.Files[to] = f
		}
	}
	if err := r.validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if r.Base == noBase {
		if r.Suite == "" || r.Mirror == "" {
			return nil, fmt.Errorf("%s: with no base, it needs a suite and a mirror", name)
		}
		return Plan{r}, nil
	}
	base := cmp.Or(r.Base, DefaultRecipe)
	baseText, err := StockRecipe(base)
	if err != nil {
		return nil, fmt.Errorf("%s: base: %w", name, err)
	}
	plan, err := ReadPlan(base, baseText, "", decode)
	return append(plan, r), err
}

const noBase = "none"

var (
	suiteName   = regexp.MustCompile(`^[a-z]+$`)
	mirrorURL   = regexp.MustCompile(`^https?://[^\s#]+$`)
	packageName = regexp.MustCompile(`^[a-z0-9][a-zA-Z0-9+.:~=/-]+$`) // with =VERSION or /SUITE
	fileMode    = regexp.MustCompile(`^[0-7]{3,4}$`)
)

// validate refuses what would fail late or be read as an option.
func (r Recipe) validate() error {
	if r.Suite != "" && !suiteName.MatchString(r.Suite) {
		return fmt.Errorf("suite %q is not the name of a release, such as \"bookworm\"", r.Suite)
	}
	if r.Mirror != "" && !mirrorURL.MatchString(r.Mirror) {
		return fmt.Errorf("mirror %q is not an http or https address", r.Mirror)
	}
	if m := r.SecurityMirror; m != nil && *m != "" && !mirrorURL.MatchString(*m) {
		return fmt.Errorf("security_mirror %q is not an http or https address", *m)
	}
	for _, name := range r.Packages {
		if !packageName.MatchString(name) {
			return fmt.Errorf("%q is not the name of a package", name)
		}
	}
	for to, f := range r.Files {
		if err := f.validate(to); err != nil {
			return fmt.Errorf("the file %q: %w", to, err)
		}
	}
	return cmdline.Check(r.KernelArgs)
}

func (f File) validate(to string) error {
	switch {
	case !path.IsAbs(to) || to != path.Clean(to) || to == "/":
		return errors.New("give its whole path in the image, such as /etc/motd")
	case f.Mode != "" && !fileMode.MatchString(f.Mode):
		return fmt.Errorf("mode %q is not in octal, such as \"755\"", f.Mode)
	case (f.Text == nil) == (f.From == ""):
		return errors.New("give either text or from")
	case f.From == "":
		return nil
	}
	info, err := os.Stat(f.From)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", f.From)
	}
	return err
}

// system returns where the system comes from: what the last recipe to say so says.
func (p Plan) system() (suite, mirror, aptSources string) {
	security := new(string)
	for _, r := range p {
		suite, mirror, security = cmp.Or(r.Suite, suite), cmp.Or(r.Mirror, mirror), cmp.Or(r.SecurityMirror, security)
	}
	aptSources = fmt.Sprintf("deb %s %s main\n", mirror, suite)
	if *security != "" {
		aptSources += fmt.Sprintf("deb %s %s-security main\n", *security, suite)
	}
	return suite, mirror, aptSources
}
