package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bastionctl/firewall"
	"bastionctl/internal/config"
	"bastionctl/internal/daemon"
	"bastionctl/internal/host"
	"bastionctl/internal/node"
)

// rootCommand makes a command that works on this machine itself.
func rootCommand(use, short string, run func(context.Context) error) *cobra.Command {
	return command(use, short, 0, func(ctx context.Context, _ []string) error {
		if err := host.RequireRoot(); err != nil {
			return err
		}
		return run(ctx)
	})
}

func withConfig(run func(context.Context, config.Config) error) func(context.Context) error {
	return func(ctx context.Context) error {
		cfg, err := config.Load(config.Path)
		if err != nil {
			return err
		}
		return run(ctx, cfg)
	}
}

func parseAddress(text string) (netip.Prefix, error) {
	address, err := netip.ParsePrefix(text)
	if err != nil {
		err = fmt.Errorf("--address %q is not an address with its network's length, such as 10.20.0.1/24", text)
	}
	return address, err
}

func (a *app) initCommand() *cobra.Command {
	cfg := config.Default()
	var address string
	cmd := rootCommand("init --lan IFACE --address CIDR", "Write the configuration", func(ctx context.Context) (err error) {
		if cfg.Network.Address, err = parseAddress(address); err != nil {
			return err
		}
		if cfg, err = host.Init(ctx, cfg); err != nil {
			return err
		}
		a.say("Wrote %s. Users will connect to port %d, and admins to port %d.\nNext: bastionctl install", config.Path, cfg.SSH.Port, cfg.SSH.AdminPort)
		return nil
	})
	cmd.Flags().StringVar(&cfg.Network.LAN, "lan", "", "the interface that faces the nodes")
	cmd.Flags().StringVar(&address, "address", "", "the bastion's address on it, such as 10.20.0.1/24")
	cmd.Flags().StringVar(&cfg.Network.WAN, "wan", "", "the interface that faces the outside (default: the one with the default route)")
	cmd.Flags().Uint16Var(&cfg.SSH.Port, "ssh-port", cfg.SSH.Port, "the port that users connect to")
	cmd.Flags().BoolVar(&cfg.Network.LANHasDefaultRoute, "lan-has-default-route", false, "serve DHCP on --lan even though the default route is there")
	require(cmd, "lan", "address")
	return cmd
}

func (a *app) installCommand() *cobra.Command {
	return rootCommand("install", "Start the daemon, now and at every boot; run it again after a change", withConfig(func(ctx context.Context, cfg config.Config) error {
		installed, err := host.Install(ctx, cfg)
		if len(installed.Shut) > 0 {
			a.say("The firewall now closes these to the outside: %s.\nTo keep a port open, list it under [firewall] in %s and install again.", strings.Join(installed.Shut, ", "), config.Path)
		}
		if err != nil {
			return err
		}
		a.say("The daemon is running, and serves nodes on %s.", cfg.Network.LAN)
		if !installed.Unconfirmed {
			a.sayPorts(cfg)
			return nil
		}
		name, _ := os.Hostname()
		a.say("Your sshd now also listens on port %d. It keeps its old port until you show that you can get in on the new one.\nNext, from your own machine: ssh -t -p %[1]d %s@%s sudo bastionctl confirm",
			cfg.SSH.AdminPort, cmp.Or(os.Getenv("SUDO_USER"), "root"), name)
		return nil
	}))
}

func (a *app) sayPorts(cfg config.Config) {
	a.say("Port %d leads users to the nodes. Admins reach the bastion on port %d.", cfg.SSH.Port, cfg.SSH.AdminPort)
}

func (a *app) confirmCommand() *cobra.Command {
	return rootCommand("confirm", "Give the users' port to the proxy; run it from a login on the admins' port", withConfig(func(ctx context.Context, cfg config.Config) error {
		err := host.Confirm(ctx, cfg)
		if err == nil {
			a.sayPorts(cfg)
		}
		return err
	}))
}

func (a *app) uninstallCommand() *cobra.Command {
	var yes bool
	cmd := rootCommand("uninstall", "Stop everything and give sshd its port back; all data stays", func(ctx context.Context) error {
		if !yes {
			if err := a.ask(ctx, "This ends users' sessions and takes /home from the nodes. Go on?"); err != nil {
				return err
			}
		}
		err := host.Uninstall(ctx)
		if err == nil {
			a.say("Uninstalled; sshd has its own port again. Homes, accounts, %s and /var/lib/bastion are as they were.\nThe cluster's users still cannot log in here.", config.Path)
		}
		return err
	})
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return cmd
}

func (a *app) serveCommand() *cobra.Command {
	var noProxy bool
	cmd := rootCommand("serve", "Run the daemon in the foreground, without systemd", withConfig(func(ctx context.Context, cfg config.Config) error {
		return daemon.Run(ctx, cfg, !noProxy, a.log())
	}))
	cmd.Flags().BoolVar(&noProxy, "no-proxy", false, "leave the SSH proxy to systemd")
	return cmd
}

func (a *app) firewallShowCommand() *cobra.Command {
	return a.withJSON(rootCommand("show", "Print our nftables table as the kernel has it", func(ctx context.Context) error {
		rules, err := firewall.Show(ctx)
		if err != nil {
			return err
		}
		return a.show(map[string]string{"rules": rules}, func() { fmt.Fprint(a.out, rules) })
	}))
}

// internalCommands are run by our own units, by init and by the daemon.
func (a *app) internalCommands() []*cobra.Command {
	commands := []*cobra.Command{
		rootCommand("network-up", "Load the firewall and set the cluster's address", withConfig(host.NetworkUp)),
		rootCommand("agent", "Run a node's agent", func(ctx context.Context) error { return node.RunAgent(ctx, a.log()) }),
		rootCommand("guard", "Watch over an image's trial", func(ctx context.Context) error { return node.RunGuard(ctx, a.log()) }),
		rootCommand("capture", "Write a node's system as an archive", func(ctx context.Context) error { return node.Capture(ctx, a.out) }),
		rootCommand("changes", "Compare a node's system with its image", func(ctx context.Context) error {
			changes, err := node.Changes(ctx)
			if err != nil {
				return err
			}
			return json.NewEncoder(a.out).Encode(changes)
		}),
		command("join MACS PARAM...", "Add the agent to this machine's own system", 2, func(ctx context.Context, args []string) error {
			return node.Join(ctx, args[1:], strings.Split(args[0], ","))
		}),
		command("proxy-parent", "Keep an SSH proxy running", 0, func(ctx context.Context, _ []string) error { return daemon.RunProxyParent(ctx, a.log()) }),
		command("proxy", "Run the SSH proxy", 0, func(ctx context.Context, _ []string) error { return daemon.RunProxy(ctx, a.client, a.log()) }),
	}
	for _, cmd := range commands {
		cmd.Hidden = true
	}
	return commands
}

func (a *app) log() *slog.Logger { return slog.New(slog.NewTextHandler(a.err, nil)) }
