package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/spf13/cobra"

	"bastionctl/internal/advice"
	"bastionctl/internal/api"
	"bastionctl/internal/config"
	"bastionctl/internal/host"
)

func (a *app) doctorCommand() *cobra.Command {
	var lan, address string
	cmd := rootCommand("doctor [--lan IFACE --address CIDR]", "Find what on this machine or its network is in the way; it changes nothing", func(ctx context.Context) error {
		cfg, err := config.Load(config.Path)
		if errors.Is(err, fs.ErrNotExist) {
			cfg, err = config.Default(), nil
		}
		if cfg.Network.LAN = cmp.Or(lan, cfg.Network.LAN); err == nil && address != "" {
			if cfg.Network.Address, err = parseAddress(address); err == nil {
				err = cfg.Validate()
			}
		}
		if err != nil {
			return err
		}
		findings := append([]advice.Finding{}, host.Diagnose(ctx, cfg, a.someMACs(ctx))...)
		if err := a.show(findings, func() { a.printFindings(findings, cfg) }); err != nil || len(findings) == 0 {
			return err
		}
		return fmt.Errorf("problems found: %d", len(findings))
	})
	cmd.Flags().StringVar(&lan, "lan", "", "the interface that is to face the nodes (default: the config's)")
	cmd.Flags().StringVar(&address, "address", "", "the bastion's address on it, such as 10.20.0.1/24")
	return a.withJSON(cmd)
}

// someMACs returns those of a few nodes, if the daemon runs.
func (a *app) someMACs(ctx context.Context) (macs []net.HardwareAddr) {
	status, _ := api.GetStatus.Call(ctx, a.client, api.None{})
	for _, n := range status.Nodes[:min(len(status.Nodes), 8)] {
		mac, _ := net.ParseMAC(n.MACs[0]) // checked when the node was added
		macs = append(macs, mac)
	}
	return macs
}

func (a *app) printFindings(findings []advice.Finding, cfg config.Config) {
	for _, f := range findings {
		if a.say("problem: %s", printable(f.Problem)); f.Fix != "" {
			a.say("    fix: %s", printable(f.Fix))
		}
	}
	if len(findings) == 0 {
		a.say("Nothing is in the way.")
	}
	if cfg.Network.LAN == "" || !cfg.Network.Address.IsValid() {
		a.say("To check the cluster's network and other firewalls as well, add --lan IFACE --address CIDR.")
	}
}
