package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
)

func (a *app) rolloutWatchCommand() *cobra.Command {
	return a.withJSON(command("watch [NODES]", "Follow the open reimages to their end, or show how the last one ended", 0, func(ctx context.Context, args []string) error {
		nodes, err := api.SelectNodes.Call(ctx, a.client, selection(args))
		if err != nil {
			return err
		}
		latest, open := 0, map[int]bool{}
		for _, n := range nodes {
			if latest = max(latest, n.Order.Number); n.Order.Open {
				open[n.Order.Number] = true
			}
		}
		if latest == 0 {
			return errors.New("there has been no reimage yet")
		} else if len(open) == 0 {
			open[latest] = true
		}
		return a.watch(ctx, slices.DeleteFunc(nodes, func(n api.Node) bool { return !open[n.Order.Number] }))
	}))
}

func selection(args []string) api.Selection { return api.Selection{Nodes: append(args, "all")[0]} }

func (a *app) rolloutCancelCommand() *cobra.Command {
	return a.withJSON(command("cancel [NODES]", "Leave the nodes that have not yet restarted as they are", 0, func(ctx context.Context, args []string) error {
		nodes, err := api.CancelOrders.Call(ctx, a.client, selection(args))
		if err != nil {
			return err
		}
		names := map[bool][]string{}
		for _, n := range nodes {
			names[n.Order.Open] = append(names[n.Order.Open], n.Name)
		}
		if late := names[true]; late != nil {
			err = fmt.Errorf("too late for %s, whose restart has begun: when that is over, `reimage --image previous` undoes it", nodeset.Fold(late))
		}
		return errors.Join(err, a.show(nodes, func() {
			if cancelled := names[false]; cancelled != nil {
				a.say("Cancelled the reimage of %s.", nodeset.Fold(cancelled))
			}
		}))
	}))
}

// watch follows orders to their end. They are the daemon's, so it just waits
// while the daemon is away, and leaving it changes nothing.
func (a *app) watch(ctx context.Context, ordered []api.Node) (err error) {
	var nodes []api.Node
	board, finished := a.board(), map[string]bool{}
	for _, n := range ordered {
		finished[n.Name] = !n.Order.Open
	}
	for pending := true; pending; {
		select {
		case <-ctx.Done():
			stopped := errors.New("stopped watching before every node was ready; the order stands: `bastionctl rollout watch`, or `rollout cancel`")
			return errors.Join(err, stopped, a.show(nodes, func() {}))
		case <-time.After(200 * time.Millisecond):
		}
		var rows []row
		if status, callErr := api.GetStatus.Call(ctx, a.client, api.None{}); callErr == nil {
			nodes, rows, pending, err = follow(ordered, status.Nodes, finished)
		} else if ctx.Err() == nil {
			for _, n := range ordered {
				rows = append(rows, row{n.Name, "unknown", "waiting for the daemon"})
			}
		}
		board.show(rows)
	}
	return errors.Join(err, a.show(nodes, func() {
		if err == nil {
			a.sayReady(nodes)
		}
	}))
}

// follow compares the nodes as they were ordered with the nodes as they are.
// What becomes of a node once it has finished is no part of its reimage.
func follow(ordered, all []api.Node, finished map[string]bool) (nodes []api.Node, rows []row, pending bool, failures error) {
	byName := map[string]api.Node{}
	for _, n := range all {
		byName[n.Name] = n
	}
	var failed nodeset.Groups[string]
	for _, order := range ordered {
		n, exists := byName[order.Name]
		r, failure := row{order.Name, n.State, n.Detail}, n.Order.Failure
		if !exists {
			failure = "the node was removed"
		} else if nodes = append(nodes, n); n.Order.Number != order.Order.Number {
			failure = "a newer order replaced this one"
		} else if failure != "" && n.Image != "" && !strings.HasSuffix(failure, " back to "+n.Image) {
			failure += " (its image is " + n.Image + ")"
		}
		if failure != "" {
			if r.state, r.detail = "failed", ""; n.Order.Cancelled {
				r.state = "cancelled"
			}
			failed.Add(failure, order.Name)
		} else if !finished[n.Name] {
			finished[n.Name] = !n.Order.Open && (n.State == stateReady || n.State == stateDrained)
			pending = pending || !finished[n.Name]
		}
		rows = append(rows, r)
	}
	for reason, names := range failed.All() {
		failures = errors.Join(failures, fmt.Errorf("%s: %s", names, reason))
	}
	return nodes, rows, pending, failures
}
