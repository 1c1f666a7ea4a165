package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
	"bastionctl/internal/wire"
)

const (
	stateReady   = "ready"
	stateDrained = "drained"
)

// watchTime allows for a fetch, two trials, and three passes through firmware that takes 20 minutes.
const watchTime = 2 * time.Hour

func (a *app) reimageCommand() *cobra.Command {
	var request api.Reimage
	var yes, kexec bool
	var limit time.Duration
	var flags *pflag.FlagSet
	cmd := command("reimage NODES", "Start nodes afresh on an image, and watch until they are ready", 1, func(ctx context.Context, args []string) error {
		if request.Nodes = args[0]; flags.Changed("kexec") {
			request.Kexec = &kexec
		}
		if !yes {
			if err := a.askReimage(ctx, request); err != nil {
				return err
			}
		}
		ordered, err := api.OrderNodes.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		if ordered[0].Image == api.OwnSystem {
			fmt.Fprintf(a.err, "Restart %s yourself, from the network. Until then it works as it is.\n", ordered[0].Name)
		}
		if flags.Changed("timeout") || !request.Rolling && !request.WhenIdle {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, limit)
			defer cancel()
		}
		return a.watch(ctx, ordered)
	})
	flags = cmd.Flags()
	flags.StringVar(&request.Image, "image", "", `the image, or "previous" (default: the one the node has, or the only one)`)
	flags.BoolVar(&request.Rolling, "rolling", false, "restart one node first, then a few at a time, and stop at the first failure")
	flags.IntVar(&request.Batch, "batch", 0, "how many at a time, with --rolling (default: a quarter)")
	flags.BoolVar(&request.WhenIdle, "when-idle", false, "restart each node only once it has no logins, processes or GPU memory in use")
	flags.BoolVar(&request.Wipe, "wipe", false, "also empty /scratch and the containers' storage")
	flags.StringVar(&request.Disk, "disk", "", "serial or WWN of the disk to overwrite, if it is not the only one or not blank")
	flags.BoolVar(&request.NewKey, "new-key", false, "let the node enrol again, after it has lost its disk")
	flags.BoolVar(&request.FewerGPUs, "fewer-gpus", false, "accept an image under which fewer GPUs work than before")
	flags.BoolVar(&kexec, "kexec", false, "restart by kexec, or with =false through the firmware; remembered (default: by kexec, until that has failed)")
	flags.DurationVar(&request.Trial, "trial", wire.DefaultTrial, "how long the image has to become ready, once it has started")
	flags.DurationVar(&limit, "timeout", watchTime, "how long to watch, with no default for --rolling and --when-idle; the order stands all the same")
	flags.BoolVar(&yes, "yes", false, "do not ask")
	return a.withJSON(cmd)
}

func (a *app) askReimage(ctx context.Context, request api.Reimage) error {
	request.DryRun = true
	nodes, err := api.OrderNodes.Call(ctx, a.client, request)
	if err != nil {
		return err
	}
	var alike nodeset.Groups[string]
	for _, n := range nodes {
		alike.Add(n.Order.Image+": "+strings.Join(losses(n, request), "; "), n.Name)
	}
	for effect, names := range alike.All() {
		fmt.Fprintf(a.err, "%s gets %s.\n", names, effect)
	}
	if request.Rolling {
		fmt.Fprintf(a.err, "One node restarts first, then %d at a time.\n", nodes[0].Order.Batch)
	}
	return a.ask(ctx, "The home directories on the bastion are not touched. Go on?")
}

func losses(n api.Node, request api.Reimage) (lost []string) {
	if n.Image == api.OwnSystem {
		lost = append(lost, "at its next boot from the network, its own system is lost, with any homes that it keeps on that disk")
	} else if n.Image != "" {
		lost = append(lost, "it restarts, and changes to its system are lost")
	}
	if n.State == stateRescue {
		lost = append(lost, "its rescue ends at once")
	}
	if users := strings.Join(n.Users, ", "); users != "" && request.WhenIdle {
		lost = append(lost, "that waits until "+users+" and anyone else have finished")
	} else if users != "" {
		lost = append(lost, "the processes of "+users+" are ended")
	}
	if busy := n.GPUs - n.FreeGPUs; busy > 0 && !request.WhenIdle {
		lost = append(lost, fmt.Sprintf("the jobs on %d of its %d GPUs are ended", busy, n.GPUs))
	}
	if request.Disk != "" {
		lost = append(lost, fmt.Sprintf("all on the disk %q is lost", request.Disk))
	} else if n.Image == "" || request.NewKey {
		lost = append(lost, "its disk is used if it is the only one and blank")
	}
	if request.Wipe {
		lost = append(lost, "/scratch and the containers' storage are emptied")
	}
	return lost
}
