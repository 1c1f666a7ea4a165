package daemon

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/host"
	"bastionctl/internal/nodeset"
)

// views never returns nil, so that an empty list is [] in JSON.
func views[T, V any](items []T, view func(T) V) []V {
	all := make([]V, len(items))
	for i, item := range items {
		all[i] = view(item)
	}
	return all
}

func (d *daemon) viewNodes(nodes []cluster.Status) []api.Node {
	people := d.keeper.latest.Load().directory.People()
	return views(nodes, func(n cluster.Status) api.Node {
		view := api.Node{
			Name: n.Name, MACs: n.MACs, IP: n.IP, State: string(n.State), Detail: cmp.Or(n.Cause, n.Detail), Image: n.Image,
			Users: []string{}, Warnings: append([]string{}, n.Warnings...),
			Tags: append([]string{}, n.Tags...), GPUs: n.GPUs.Total, FreeGPUs: n.GPUs.Free, Drained: n.Drained, DrainReason: n.DrainReason,
			PreviousImage: n.Previous.ImageName, KernelArgs: n.Good.KernelArgs, Kexec: !n.NoKexec, Source: n.Source,
			Order: api.Order{
				Number: n.Order.Number, Image: n.Order.ImageName, Open: n.OrderOpen(), Cancelled: n.Turn.Cancelled, Failure: n.Failure, Batch: n.Turn.Batch,
			},
		}
		for _, user := range people {
			if slices.Contains(n.Users, user.UID) {
				view.Users = append(view.Users, user.Name)
			}
		}
		return view
	})
}

func (d *daemon) status(context.Context, api.None) (api.Status, error) {
	nodes := d.cluster.Nodes()
	problems := append([]string{}, slices.Concat(host.Outages(d.cfg), d.keeper.latest.Load().problems, d.side.problems())...)
	if err := d.cluster.Unwritten(); err != nil {
		problems = append(problems, fmt.Sprintf("no node restarts into a new image until %s has room: %v", host.StateDir, err))
	}
	for _, k := range d.cfg.Kernel {
		if len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n cluster.Status) bool { return k.Covers(n.Name, n.Tags) }) {
			problems = append(problems, fmt.Sprintf("the config has kernel arguments for %q, which matches no node", k.Nodes))
		}
	}
	return api.Status{Problems: problems, Nodes: d.viewNodes(nodes)}, nil
}

func (d *daemon) selectNodes(_ context.Context, selection api.Selection) ([]api.Node, error) {
	nodes, err := d.cluster.Select(selection.Nodes)
	return d.viewNodes(nodes), err
}

func (d *daemon) oneNode(expr string) (cluster.Status, error) {
	nodes, err := d.cluster.Select(expr)
	if err == nil && len(nodes) > 1 {
		err = fmt.Errorf("%.80q is %d nodes: give one", expr, len(nodes))
	}
	if err != nil {
		return cluster.Status{}, err
	}
	return nodes[0], nil
}

func (d *daemon) listEvents(_ context.Context, query api.EventQuery) ([]api.Event, error) {
	events, err := d.cluster.Events(query.Node, max(query.Limit, 0))
	return views(events, func(e cluster.Event) api.Event { return api.Event(e) }), err
}

func (d *daemon) drainNodes(ctx context.Context, request api.Drain) ([]api.Node, error) {
	changed, err := d.cluster.SetDrained(request.Nodes, request.Drained, request.Reason)
	if err != nil {
		return nil, err
	}
	// The bastion turns people away at once, but a node must do so itself for those who come from another.
	if err := d.spread(ctx, views(changed, func(n cluster.Status) string { return n.Name })...); err != nil {
		return nil, err
	}
	return d.selectNodes(ctx, api.Selection{Nodes: request.Nodes})
}

// spread waits until the running nodes have taken in a change: all, or those named.
func (d *daemon) spread(ctx context.Context, only ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if lagging := d.cluster.Spread(ctx, only...); lagging != nil {
		return fmt.Errorf("the change is made, but %s did not confirm it: see `bastionctl status`", nodeset.Fold(lagging))
	}
	return nil
}

func (d *daemon) tagNodes(_ context.Context, request api.Tagging) ([]api.Node, error) {
	changed, err := d.cluster.SetTagged(request.Nodes, request.Tagged, request.Tags)
	return d.viewNodes(changed), err
}
