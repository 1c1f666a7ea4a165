package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
)

const (
	stateReady   = "ready"
	stateDrained = "drained"
)

func (a *app) reimageCommand() *cobra.Command {
	var request api.Reimage
	var yes bool
	var limit time.Duration
	cmd := command("reimage NODES", "Start nodes afresh on an image, and watch until they are ready", 1, func(ctx context.Context, args []string) error {
		request.Nodes = args[0]
		if !yes {
			if err := a.askReimage(ctx, request); err != nil {
				return err
			}
		}
		ordered, err := api.OrderNodes.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		nodes, err := a.watch(ctx, ordered)
		return errors.Join(err, a.show(nodes, func() {
			if err == nil {
				a.sayReady(nodes)
			}
		}))
	})
	cmd.Flags().StringVar(&request.Image, "image", "", "the image (default: the one the node has, or the only one)")
	cmd.Flags().StringVar(&request.Disk, "disk", "", "serial or WWN of the disk to overwrite, if it is not the only one or not blank")
	cmd.Flags().BoolVar(&request.Wipe, "wipe", false, "also empty /scratch")
	cmd.Flags().BoolVar(&request.NewKey, "new-key", false, "let the node enrol again, after it has lost its disk")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	cmd.Flags().DurationVar(&limit, "timeout", time.Hour, "how long to watch; the order stands all the same")
	return a.withJSON(cmd)
}

func (a *app) askReimage(ctx context.Context, request api.Reimage) error {
	request.DryRun = true
	nodes, err := api.OrderNodes.Call(ctx, a.client, request)
	if err != nil {
		return err
	}
	for _, n := range nodes {
		fmt.Fprintf(a.err, "%s gets %s: %s.\n", n.Name, n.Order.Image, strings.Join(losses(n, request), "; "))
	}
	return a.ask(ctx, "Home directories are not touched. Go on?")
}

func losses(n api.Node, request api.Reimage) (lost []string) {
	if n.Image != "" {
		lost = append(lost, "it restarts, and changes to its system are lost")
	}
	if len(n.Users) > 0 {
		lost = append(lost, "the processes of "+strings.Join(n.Users, ", ")+" are ended")
	}
	if request.Disk != "" {
		lost = append(lost, fmt.Sprintf("all on the disk %q is lost", request.Disk))
	} else if n.Image == "" || request.NewKey {
		lost = append(lost, "its disk is used if it is the only one and blank")
	}
	if request.Wipe {
		lost = append(lost, "/scratch is emptied")
	}
	return lost
}

// watch follows orders to their end. They are the daemon's, so it just waits
// while the daemon is away, and leaving it changes nothing.
func (a *app) watch(ctx context.Context, ordered []api.Node) (nodes []api.Node, err error) {
	board := a.board()
	for pending := true; pending; {
		select {
		case <-ctx.Done():
			return nodes, errors.Join(err, errors.New("stopped watching before every node was ready; the order stands: see `bastionctl status`"))
		case <-time.After(100 * time.Millisecond):
		}
		var rows []row
		if status, callErr := api.GetStatus.Call(ctx, a.client, api.None{}); callErr == nil {
			nodes, rows, pending, err = follow(ordered, status.Nodes)
		} else if ctx.Err() == nil {
			for _, n := range ordered {
				rows = append(rows, row{n.Name, "unknown", "waiting for the daemon"})
			}
		}
		board.show(rows)
	}
	return nodes, err
}

// follow compares the nodes as they were ordered with the nodes as they are.
func follow(ordered, all []api.Node) (nodes []api.Node, rows []row, pending bool, failures error) {
	byName := map[string]api.Node{}
	for _, n := range all {
		byName[n.Name] = n
	}
	for _, order := range ordered {
		n, exists := byName[order.Name]
		r, failure := row{order.Name, n.State, n.Detail}, n.Order.Failure
		if !exists {
			failure = "the node was removed"
		} else if nodes = append(nodes, n); n.Order.Number != order.Order.Number {
			failure = "a newer order replaced this one"
		}
		if failure != "" {
			r.state, r.detail = "failed", ""
			failures = errors.Join(failures, fmt.Errorf("%s: %s", order.Name, failure))
		} else if n.Order.Open || n.State != stateReady && n.State != stateDrained {
			pending = true
		}
		rows = append(rows, r)
	}
	return nodes, rows, pending, failures
}
