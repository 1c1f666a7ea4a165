package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/wire"
)

// adoptTime is how long an agent has to call, mount the shares and try a login.
const adoptTime = 2 * time.Minute

func (a *app) nodeAdoptCommand() *cobra.Command {
	var user string
	cmd := command("adopt NODES", "Add the agent to machines that run a system of their own, over your SSH; nothing is wiped", 1, func(ctx context.Context, args []string) error {
		adoptees, err := api.AdoptNodes.Call(ctx, a.client, api.Adoption{Nodes: args[0], DryRun: true})
		if err != nil {
			return err
		}
		adopted := []api.Node{}
		for _, n := range adoptees {
			if node, adoptErr := a.adopt(ctx, n, user); adoptErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", n.Name, adoptErr))
			} else {
				adopted = append(adopted, node)
			}
		}
		return errors.Join(err, a.show(adopted, func() {
			for _, n := range adopted {
				a.say("%s is %s, on its own system.", n.Name, n.State)
				for _, warning := range n.Warnings {
					a.say("  warning: %s", warning)
				}
			}
		}))
	})
	cmd.Flags().StringVar(&user, "user", "", "the account to log in as: root, or one with sudo (default: as your ssh would)")
	return a.withJSON(cmd)
}

// adopt logs in twice, since one input cannot carry both the program and sudo's password.
func (a *app) adopt(ctx context.Context, n api.Adoptee, user string) (api.Node, error) {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return api.Node{}, err
	}
	defer self.Close()
	program := "/var/tmp/bastionctl-" + rand.Text()
	send := a.adminSSH(ctx, n, user, "-T", "umask 077; set -C; cat >"+program+" && chmod +x "+program)
	send.Stdin = self
	if err := send.Run(); err != nil {
		return api.Node{}, fmt.Errorf("copying the agent with ssh: %w", err)
	}
	terminalFlag := "-T"
	if _, _, ok := terminal(a.in); ok {
		terminalFlag = "-t"
	}
	join := shellLine(append([]string{program, "join", strings.Join(n.MACs, ",")}, n.Params...))
	if err := a.adminSSH(ctx, n, user, terminalFlag, `trap "rm `+program+`" EXIT; $([ $(id -u) = 0 ] || echo sudo) `+join).Run(); err != nil {
		return api.Node{}, fmt.Errorf("adding the agent: %w", err)
	}
	if _, err := api.AdoptNodes.Call(ctx, a.client, api.Adoption{Nodes: n.Name}); err != nil {
		return api.Node{}, err
	}
	return a.awaitAdopted(ctx, n.Name)
}

// adminSSH runs as the admin who typed sudo, with their keys, settings and known hosts.
func (a *app) adminSSH(ctx context.Context, n api.Adoptee, user, terminalFlag, line string) *exec.Cmd {
	argv := []string{"ssh", terminalFlag, "-o", "HostName=" + n.IP.String()}
	if user != "" {
		argv = append(argv, "-l", user)
	}
	if admin := os.Getenv("SUDO_USER"); admin != "" {
		argv = append([]string{"runuser", "--user", admin, "--"}, argv...)
	}
	cmd := exec.CommandContext(ctx, argv[0], append(argv[1:], n.Name, shellLine([]string{"sh", "-c", line}))...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.in, a.err, a.err
	return cmd
}

func (a *app) awaitAdopted(ctx context.Context, name string) (n api.Node, err error) {
	for deadline := time.Now().Add(adoptTime); n.State != stateReady && n.State != stateDrained; time.Sleep(200 * time.Millisecond) {
		nodes, err := api.SelectNodes.Call(ctx, a.client, api.Selection{Nodes: name})
		if err != nil {
			return n, err
		}
		if n = nodes[0]; time.Now().After(deadline) {
			return n, fmt.Errorf("it has the agent but is %s (%s): see `journalctl -u bastion-agent` there", n.State, n.Detail)
		}
	}
	outcomes, err := api.RunCommand.Call(ctx, a.client, api.Command{Nodes: name, Line: "true", Timeout: time.Minute})
	if err == nil && outcomes[0].Error != "" {
		_, err = api.DrainNodes.Call(ctx, a.client, api.Drain{Nodes: name, Drained: true, Reason: "the bastion cannot log in"})
		err = errors.Join(fmt.Errorf("it has the agent, but is drained since a login fails (%s): open TCP port %d in its firewall, then bastionctl node resume %s",
			outcomes[0].Error, wire.AdoptedSSHPort, name), err)
	}
	return n, err
}
