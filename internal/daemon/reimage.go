package daemon

import (
	"context"
	"errors"
	"fmt"

	"bastionctl/images"
	"bastionctl/images/kmod"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/node"
	"bastionctl/internal/nodeset"
	"bastionctl/internal/wire"
)

func (d *daemon) orderNodes(_ context.Context, request api.Reimage) ([]api.Node, error) {
	draft := cluster.Reimage(request)
	draft.DryRun = true
	ordered, err := d.cluster.Order(draft)
	if err == nil && !request.NewKey { // which is for a machine whose parts have changed
		err = d.checkDrivers(ordered)
	}
	if err == nil && !request.DryRun {
		ordered, err = d.cluster.Order(cluster.Reimage(request))
	}
	return d.viewNodes(ordered), err
}

// checkDrivers refuses an image in which a node would find no disk or no network.
func (d *daemon) checkDrivers(ordered []cluster.Status) (err error) {
	drivers := map[images.Hash]kmod.Index{}
	var lacks nodeset.Groups[string]
	for _, n := range ordered {
		id := n.Order.Image
		if len(n.Devices) == 0 || id == n.Good.Image {
			continue
		}
		if drivers[id] == nil {
			if drivers[id], err = d.images.BootDrivers(id); err != nil {
				return fmt.Errorf("reading the image %s: %w", n.Order.ImageName, err)
			}
		}
		for _, device := range n.Devices {
			if !drivers[id].Drives(device) {
				lacks.Add(fmt.Sprintf("%s has no driver for the %s, which needs the module %s", n.Order.ImageName, device.Role, device.Module), n.Name)
			}
		}
	}
	for lack, nodes := range lacks.All() {
		err = errors.Join(err, fmt.Errorf("%s: %s", nodes, lack))
	}
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed. Give the image a kernel with all its modules: the package linux-image-amd64, or linux-image-generic", err)
	}
	return nil
}

func (d *daemon) cancelOrders(_ context.Context, selection api.Selection) ([]api.Node, error) {
	nodes, err := d.cluster.Cancel(selection.Nodes)
	return d.viewNodes(nodes), err
}

func (d *daemon) nodeLogs(ctx context.Context, query api.EventQuery) (logs api.Logs, err error) {
	n, err := d.oneNode(query.Node)
	if err != nil {
		return logs, err
	}
	query.Node, logs.Failure, logs.Cause = n.Name, n.Failure, n.Cause
	if logs.Events, err = d.listEvents(ctx, query); err != nil {
		return logs, err
	}
	var failed wire.Order
	if n.Failure != "" {
		failed = n.Order
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wire.Silence*2, errors.New("it did not answer in time"))
	defer cancel()
	outcome := d.runOn(ctx, n, node.LogCommand(failed))
	logs.Journal, logs.JournalError = outcome.Stdout, outcome.Error
	return logs, nil
}
