package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"bastionctl/internal/api"
	"bastionctl/internal/keys"
)

const stateRescue = "rescue"

func (a *app) nodeRescueCommand() *cobra.Command {
	var request api.Rescue
	var yes bool
	cmd := command("rescue NODE [-- COMMAND...]", "Boot a node from the network into RAM, leaving its disks alone, and open a root shell", 1, func(ctx context.Context, args []string) error {
		if request.Node = args[0]; !yes && !request.End {
			if err := a.askRescue(ctx, request.Node); err != nil {
				return err
			}
		}
		if _, err := api.RescueNode.Call(ctx, a.client, request); err != nil {
			return err
		}
		if request.End {
			a.say("%s starts as usual.", request.Node)
			return nil
		}
		return a.enterRescue(ctx, request.Node, args[1:])
	})
	cmd.Flags().StringVar(&request.Image, "image", "", "the image to run (default: the one the node has, or the only one)")
	cmd.Flags().BoolVar(&request.End, "end", false, "restart the node as usual")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return cmd
}

func (a *app) askRescue(ctx context.Context, name string) error {
	nodes, err := api.SelectNodes.Call(ctx, a.client, api.Selection{Nodes: name})
	if err != nil || len(nodes) != 1 || nodes[0].State == stateRescue || nodes[0].Image == "" {
		return err
	}
	n, others := nodes[0], ""
	if n.Image == api.OwnSystem {
		others = "; its own accounts are not listed"
	}
	fmt.Fprintf(a.err, "This restarts %s, and ends all work there (users: %s%s; GPUs in use: %d).\n", n.Name, list(n.Users), others, n.GPUs-n.FreeGPUs)
	return a.ask(ctx, "Unless the network comes first in its boot order, it then starts as usual. Go on?")
}

// enterRescue runs the system's ssh, with a key that lasts as long as it does.
func (a *app) enterRescue(ctx context.Context, name string, words []string) error {
	dir, err := os.MkdirTemp("", "bastionctl-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	keyFile, hostsFile := filepath.Join(dir, "key"), filepath.Join(dir, "known_hosts")
	private, err := keys.Ensure(keyFile)
	if err != nil {
		return err
	}
	key, err := ssh.NewPublicKey(keys.Public(private))
	if err != nil {
		return err
	}
	route, err := a.awaitRescue(ctx, api.RescueLogin{Node: name, Key: key.Marshal()})
	if err != nil {
		return err
	}
	if err := errors.Join(writeKeyLine(keyFile+"-cert.pub", "", route.Certificate), writeKeyLine(hostsFile, "* ", route.HostKey)); err != nil {
		return err
	}
	argv := []string{"-F", "none", "-i", keyFile, "-o", "IdentitiesOnly=yes", "-o", "StrictHostKeyChecking=yes", "-o", "UserKnownHostsFile=" + hostsFile,
		"-o", "GlobalKnownHostsFile=none", "-o", "ServerAliveInterval=15", "root@" + route.Address.Addr().String()}
	if len(words) > 0 {
		argv = append(argv, "--", shellLine(words))
	}
	cmd := exec.CommandContext(ctx, "ssh", argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.in, a.out, a.err
	return cmd.Run()
}

func (a *app) awaitRescue(ctx context.Context, login api.RescueLogin) (api.Route, error) {
	for board := newBoard(a.err); ; time.Sleep(200 * time.Millisecond) {
		route, err := api.EnterRescue.Call(ctx, a.client, login)
		state, detail, _ := strings.Cut(route.Notice, ": ")
		if ctx.Err() != nil {
			return route, fmt.Errorf("stopped waiting; the rescue stands until `bastionctl node rescue %s --end`", login.Node)
		} else if err != nil || route.HostKey != nil {
			return route, err
		}
		board.show([]row{{route.Node, state, detail}})
	}
}

func writeKeyLine(path, prefix string, wireFormat []byte) error {
	key, err := ssh.ParsePublicKey(wireFormat)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(prefix), ssh.MarshalAuthorizedKey(key)...), 0o600)
}
