// Package firewall keeps one nftables table, which closes the bastion and the
// cluster to the outside and lets the cluster out through NAT. The outside is
// every interface but the loopback and the cluster's. Other tables are never
// touched.
package firewall

import (
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

// Policy is what the table enforces.
type Policy struct {
	LAN      string       // the cluster's interface
	Cluster  netip.Prefix // the bastion's address on it, with the network's length
	WAN      string       // the uplink; if empty, NAT applies on any outside interface
	TCP, UDP []uint16     // the bastion's ports that are open to the outside
}

//go:embed table.nft
var tableText string

var (
	tableTemplate = template.Must(template.New("table").Parse(tableText))

	// Linux allows more, but to nft a quote ends the name and * is a wildcard.
	interfaceName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,15}$`)
)

// Render returns the nft script that replaces our table in one transaction.
func (p Policy) Render() (string, error) {
	if err := p.check(); err != nil {
		return "", err
	}
	var script strings.Builder
	script.WriteString(deleteTable)
	if err := tableTemplate.Execute(&script, p); err != nil {
		return "", fmt.Errorf("rendering the firewall: %w", err)
	}
	return script.String(), nil
}

func (p Policy) check() error {
	const badName = "%s interface %q is not a name of 1 to 15 letters, digits, '.', '-' and '_'; `ip link` lists the names"
	switch {
	case !interfaceName.MatchString(p.LAN):
		return fmt.Errorf(badName, "LAN", p.LAN)
	case p.WAN != "" && !interfaceName.MatchString(p.WAN):
		return fmt.Errorf(badName, "WAN", p.WAN)
	case p.LAN == p.WAN || p.LAN == "lo":
		return fmt.Errorf("%s cannot be the LAN: the cluster needs an interface of its own", p.LAN)
	case !p.Cluster.Addr().Is4() || p.Cluster.Bits() < 1:
		return fmt.Errorf("cluster address %s is not an IPv4 address like 10.20.0.1/24", p.Cluster)
	case slices.Contains(p.TCP, 0) || slices.Contains(p.UDP, 0):
		return errors.New("port 0 cannot be opened; ports run from 1 to 65535")
	}
	return nil
}
