package daemon

import (
	"context"

	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/wire"
)

func (d *daemon) addNodes(_ context.Context, request api.NewNodes) ([]api.AddedNode, error) {
	additions, err := d.cluster.AddNodes(views(request.Nodes, func(n api.NewNode) cluster.Entry { return cluster.Entry(n) }), request.Others, request.DryRun)
	var added []api.AddedNode
	for i, n := range d.viewNodes(views(additions, func(a cluster.Addition) cluster.Status { return a.Status })) {
		added = append(added, api.AddedNode{Node: n, Effect: string(additions[i].Effect)})
	}
	return added, err
}

func (d *daemon) replaceNode(_ context.Context, request api.Replacement) (api.Node, error) {
	n, err := d.oneNode(request.Node)
	if err == nil {
		n, err = d.cluster.Replace(n.Name, request.MACs)
	}
	return d.viewNodes([]cluster.Status{n})[0], err
}

func (d *daemon) removeNodes(ctx context.Context, selection api.Selection) ([]string, error) {
	defer d.keeper.sync(ctx)
	return d.cluster.RemoveNodes(selection.Nodes)
}

func (d *daemon) listStrangers(context.Context, api.None) ([]api.Stranger, error) {
	return views(d.cluster.Strangers(), func(s cluster.Stranger) api.Stranger {
		return api.Stranger{
			MAC: s.MAC, Firmware: s.Firmware, Class: s.Class, HostName: s.HostName, Port: s.Port, First: s.First, Last: s.Last, IP: s.IP, Leased: s.Leased,
			Parts: views(s.Parts, func(p wire.Part) api.Part { return api.Part(p) }),
		}
	}), nil
}

func (d *daemon) inspectStrangers(_ context.Context, request api.Inspection) ([]string, error) {
	macs, err := d.cluster.Inspect(request.MACs, request.Image)
	if err != nil {
		return nil, err
	}
	return macs, d.wake(cluster.Node{MACs: macs})
}

func (d *daemon) adoptNodes(_ context.Context, request api.Adoption) ([]api.Adoptee, error) {
	nodes, err := d.cluster.Adopt(request.Nodes, request.DryRun)
	return views(nodes, func(n cluster.Status) api.Adoptee {
		return api.Adoptee{Name: n.Name, IP: n.IP, MACs: n.MACs, Params: d.params(n.Node).Args("")}
	}), err
}
