package config

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bastionctl/images/cmdline"
	"bastionctl/internal/nodeset"
)

// interfaceName is stricter than the kernel, because the name is written into
// firewall rules and unit files.
var interfaceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$`)

// Validate reports every value that cannot work, one to a line.
func (c Config) Validate() error {
	return errors.Join(
		at("network.lan", checkLAN(c.Network.LAN)),
		at("network.address", checkAddress(c.Network.Address)),
		at("network.wan", checkWAN(c.Network)),
		at("network.pool", checkPool(c.Network)),
		at("network.domain", checkDomain(c.Network.DomainName())),
		at("ssh.port", checkPorts(c.SSH.Port)),
		at("ssh.admin_port", checkAdminPort(c.SSH)),
		at("ssh.trusted_user_ca_keys", checkOptionalPath(c.SSH.TrustedUserCAKeys)),
		at("storage.homes", checkHomes(c.Storage.Homes)),
		at("firewall.open_tcp", checkPorts(c.Firewall.OpenTCP...)),
		at("firewall.open_udp", checkPorts(c.Firewall.OpenUDP...)),
		at("reimage.background_mbit", checkRate(c.Reimage.BackgroundMbit)),
		checkKernel(c.Kernel),
	)
}

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// checkDomain leaves room for a node's name, and for an answer within 512 bytes.
func checkDomain(domain string) error {
	if len(domain) > 100 || !domainName.MatchString(domain) {
		return fmt.Errorf("%.120q is not a domain of up to 100 characters; use one that only the cluster has, such as gpu.example.org", domain)
	}
	return nil
}

func checkRate(mbit int) error {
	if mbit < 0 || mbit > 1_000_000 {
		return fmt.Errorf("%d is not a rate in Mbit/s; use one such as 300, or 0 for half the link", mbit)
	}
	return nil
}

func checkKernel(rules []Kernel) (err error) {
	for _, k := range rules {
		_, nodesErr := nodeset.Matches(k.Nodes, "", nil)
		err = errors.Join(err, at("kernel.nodes", nodesErr), at("kernel.args", cmdline.Check(k.Args)))
	}
	return err
}

func at(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", key, err)
}

func checkLAN(name string) error {
	if name == "" {
		return errors.New("missing; name the interface that faces the nodes (see `ip link`)")
	}
	return checkInterface(name)
}

func checkWAN(n Network) error {
	switch n.WAN {
	case "":
		return nil
	case n.LAN:
		return fmt.Errorf("%q is also the lan; the nodes need an interface of their own", n.WAN)
	}
	return checkInterface(n.WAN)
}

func checkInterface(name string) error {
	if !interfaceName.MatchString(name) {
		return fmt.Errorf("%q is not an interface name; use one that `ip link` shows", name)
	}
	return nil
}

func checkAddress(p netip.Prefix) error {
	const example = "such as 10.20.0.1/24"
	switch addr := p.Addr(); {
	case !p.IsValid():
		return errors.New("missing; give the bastion's address on the lan, " + example)
	case !addr.Is4():
		return fmt.Errorf("%s is not IPv4, which network boot needs; use an address %s", p, example)
	case !addr.IsGlobalUnicast():
		return fmt.Errorf("%s is a reserved address; use a private one, %s", p, example)
	case p.Bits() > 30:
		return fmt.Errorf("%s leaves no addresses for nodes; use a larger subnet, %s", p, example)
	case p.Bits() < 8:
		return fmt.Errorf("%s would hide much of the internet; use a smaller subnet, %s", p, example)
	case addr == p.Masked().Addr(), !p.Contains(addr.Next()):
		return fmt.Errorf("%s is the subnet's own or its broadcast address; give the bastion's, such as %s/%d",
			p, p.Masked().Addr().Next(), p.Bits())
	}
	return nil
}

func checkAdminPort(s SSH) error {
	if s.AdminPort == s.Port {
		return fmt.Errorf("%d is also ssh.port; users and admins need a port each", s.Port)
	}
	return checkPorts(s.AdminPort)
}

func checkPorts(ports ...uint16) error {
	if slices.Contains(ports, 0) {
		return errors.New("0 is not a port; use 1 to 65535")
	}
	return nil
}

func checkOptionalPath(path string) error {
	if path != "" && !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not an absolute path; start it with /", path)
	}
	return nil
}

// checkHomes keeps out what would break a line of passwd or exports.
func checkHomes(dir string) error {
	switch {
	case !filepath.IsAbs(dir):
		return fmt.Errorf("%q is not an absolute path; start it with /", dir)
	case dir == "/":
		return errors.New("/ would share the whole bastion; give the homes a folder of their own")
	case dir != filepath.Clean(dir):
		return fmt.Errorf("write %q as %q", dir, filepath.Clean(dir))
	case strings.Contains(dir, ":"), strings.ContainsFunc(dir, unicode.IsControl), !utf8.ValidString(dir):
		return fmt.Errorf("%q has a colon or an unprintable character; choose a plainer path", dir)
	}
	return nil
}
