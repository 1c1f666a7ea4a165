// Package config reads and writes bastion.toml, the file that holds what the
// admin decides.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"bastionctl/images/cmdline"
	"bastionctl/internal/nodeset"
)

// Path is where the configuration lives.
const Path = "/etc/bastion/bastion.toml"

// Config is the whole of bastion.toml. The comment tags become the file's comments.
type Config struct {
	Network  Network  `toml:"network" json:"network"`
	SSH      SSH      `toml:"ssh" json:"ssh"`
	Storage  Storage  `toml:"storage" json:"storage"`
	Firewall Firewall `toml:"firewall" json:"firewall"`
	Reimage  Reimage  `toml:"reimage,omitempty" json:"reimage"`
	Kernel   []Kernel `toml:"kernel,omitempty" json:"kernel"`
}

// Reimage says how running nodes get their next image.
type Reimage struct {
	BackgroundMbit int `toml:"background_mbit" json:"background_mbit" comment:"The rate of their fetches, in place of half the link."`
}

// Kernel gives some nodes kernel arguments, from their next reimage.
type Kernel struct {
	Nodes string `toml:"nodes" json:"nodes"`
	Args  string `toml:"args" json:"args"`
}

// Covers reports whether the arguments are for a node.
func (k Kernel) Covers(node string, tags []string) bool {
	covered, _ := nodeset.Matches(k.Nodes, node, tags) // Validate has seen to errors
	return covered
}

// KernelArgs returns a node's, in the order of the file.
func (c Config) KernelArgs(node string, tags []string) (args string) {
	for _, k := range c.Kernel {
		if k.Covers(node, tags) {
			args = cmdline.Join(args, k.Args)
		}
	}
	return args
}

// Network names the bastion's two sides.
type Network struct {
	LAN     string       `toml:"lan" json:"lan" comment:"The interface that faces the nodes. DHCP answers here and nowhere else."`
	Address netip.Prefix `toml:"address" json:"address" comment:"The bastion's address on it. Nodes get theirs from the same subnet."`
	WAN     string       `toml:"wan" json:"wan" comment:"The interface that faces the outside (optional)."`

	Pool   string `toml:"pool,omitempty" json:"pool" comment:"The addresses that BMCs and unknown machines may borrow."`
	Domain string `toml:"domain,omitempty" json:"domain" comment:"The DNS domain of the nodes."`

	LANHasDefaultRoute bool `toml:"lan_has_default_route,omitempty" json:"lan_has_default_route" comment:"Serve the cluster on lan even though the default route is there."`
}

// DomainName returns the nodes' domain. The default lies under one that ICANN keeps for private use.
func (n Network) DomainName() string { return cmp.Or(strings.ToLower(n.Domain), "cluster.internal") }

// SSH holds the two ports that the outside can always reach, and who vouches for users.
type SSH struct {
	Port      uint16 `toml:"port" json:"port" comment:"Users connect here and land on a node."`
	AdminPort uint16 `toml:"admin_port" json:"admin_port" comment:"The bastion's own sshd, for admins."`

	TrustedUserCAKeys string `toml:"trusted_user_ca_keys,omitempty" json:"trusted_user_ca_keys" comment:"A file of authorities whose certificates any user may log in with."`
}

// Storage says what the nodes mount.
type Storage struct {
	Homes string `toml:"homes" json:"homes" comment:"The folder that nodes see as /home."`
}

// Firewall lists further ports of the bastion that the outside may reach.
type Firewall struct {
	OpenTCP []uint16 `toml:"open_tcp" json:"open_tcp" comment:"Further ports of the bastion to open to the outside, such as [80, 443]."`
	OpenUDP []uint16 `toml:"open_udp" json:"open_udp"`
}

// Default returns the values of the keys that a file may leave out.
func Default() Config {
	return Config{
		SSH:     SSH{Port: 22, AdminPort: 2222},
		Storage: Storage{Homes: "/srv/bastion/home"},
	}
}

// Load reads and validates the file at path.
func Load(path string) (Config, error) {
	data, err := read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("%w; run `bastionctl init` to create it", err)
	}
	if err != nil {
		return Config{}, fmt.Errorf("reading the configuration: %w", err)
	}
	return parse(path, data)
}

// read returns just enough of an oversized file for Decode to refuse it.
func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSize+1))
}

func parse(name string, data []byte) (Config, error) {
	c := Default()
	if err := Decode(name, data, &c); err != nil {
		return Config{}, err
	}
	if err := c.Validate(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", name, err)
	}
	// An empty list becomes nil, so that it compares equal to an absent one.
	c.Firewall.OpenTCP = append([]uint16(nil), c.Firewall.OpenTCP...)
	c.Firewall.OpenUDP = append([]uint16(nil), c.Firewall.OpenUDP...)
	c.Kernel = append([]Kernel(nil), c.Kernel...)
	return c, nil
}

// Marshal returns a commented file that Load reads back as c.
func (c Config) Marshal() []byte {
	body, err := toml.Marshal(c)
	if err != nil {
		panic(err) // every field has a type that TOML can hold
	}
	return append([]byte("# Settings of bastionctl.\n\n"), body...)
}
