package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"bastionctl/images"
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

func (d *daemon) viewNode(n cluster.Status) api.Node {
	view := api.Node{
		Name: n.Name, MACs: n.MACs, IP: n.IP, State: string(n.State), Detail: n.Detail, Image: n.Image,
		Users: []string{}, Warnings: append([]string{}, n.Warnings...),
		Tags: append([]string{}, n.Tags...), GPUs: n.GPUs.Total, FreeGPUs: n.GPUs.Free, Drained: n.Drained, DrainReason: n.DrainReason,
		Order: api.Order{Number: n.Order.Number, Image: n.Order.ImageName, Open: n.OrderOpen(), Failure: n.Failure},
	}
	for _, user := range d.keeper.latest.Load().directory.People() {
		if slices.Contains(n.Users, user.UID) {
			view.Users = append(view.Users, user.Name)
		}
	}
	return view
}

func viewImage(i cluster.Image) api.Image {
	return api.Image{Name: i.Name, ID: i.ID.String(), Kernel: i.Kernel, Size: i.Size, Added: i.Added}
}

func (d *daemon) status(context.Context, api.None) (api.Status, error) {
	problems := append([]string{}, slices.Concat(host.Outages(d.cfg), d.keeper.latest.Load().problems)...)
	return api.Status{Problems: problems, Nodes: views(d.cluster.Nodes(), d.viewNode)}, nil
}

func (d *daemon) listEvents(_ context.Context, query api.EventQuery) ([]api.Event, error) {
	events, err := d.cluster.Events(max(query.Limit, 0))
	return views(events, func(e cluster.Event) api.Event { return api.Event(e) }), err
}

func (d *daemon) addNode(_ context.Context, n api.NewNode) (api.Node, error) {
	added, err := d.cluster.AddNode(n.Name, n.MAC, n.IP)
	return d.viewNode(added), err
}

func (d *daemon) removeNodes(ctx context.Context, selection api.Selection) ([]string, error) {
	defer d.keeper.sync(ctx)
	return d.cluster.RemoveNodes(selection.Nodes)
}

func (d *daemon) drainNodes(ctx context.Context, request api.Drain) ([]api.Node, error) {
	changed, err := d.cluster.SetDrained(request.Nodes, request.Drained, request.Reason)
	if err != nil {
		return nil, err
	}
	// The bastion turns people away at once. This is for a fresh word on who still works there.
	_ = d.spread(ctx)
	if fresh, err := d.cluster.Select(request.Nodes); err == nil {
		changed = fresh
	}
	return views(changed, d.viewNode), nil
}

// spread waits until the running nodes have taken in a change.
func (d *daemon) spread(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if lagging := d.cluster.Spread(ctx); lagging != nil {
		return fmt.Errorf("the change is made, but %s did not confirm it: see `bastionctl status`", nodeset.Fold(lagging))
	}
	return nil
}

func (d *daemon) tagNodes(_ context.Context, request api.Tagging) ([]api.Node, error) {
	changed, err := d.cluster.SetTagged(request.Nodes, request.Tagged, request.Tags)
	return views(changed, d.viewNode), err
}

func (d *daemon) orderNodes(_ context.Context, request api.Reimage) ([]api.Node, error) {
	ordered, err := d.cluster.Order(cluster.Reimage(request))
	return views(ordered, d.viewNode), err
}

func (d *daemon) listImages(context.Context, api.None) ([]api.Image, error) {
	return views(d.cluster.Images(), viewImage), nil
}

func (d *daemon) importImage(ctx context.Context, name string, archive io.Reader) (api.Image, error) {
	if err := cluster.CheckImageName(name); err != nil {
		return api.Image{}, err
	}
	draft, err := d.images.Import(ctx, archive)
	if err != nil {
		return api.Image{}, err
	}
	defer draft.Close()
	image, err := d.cluster.AddImage(cluster.Image{Name: name, ID: draft.ID, Kernel: draft.Manifest.KernelVersion, Size: draft.Manifest.Root.Size()}, draft.Commit)
	return viewImage(image), err
}

func (d *daemon) exportImage(name string) (http.HandlerFunc, error) {
	image, err := d.cluster.Image(name)
	if err != nil {
		return nil, err
	}
	manifest, err := d.images.Manifest(image.ID)
	if err != nil {
		return nil, err
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		// By the length, the caller can tell a copy that ended early.
		w.Header().Set("Content-Length", fmt.Sprint(manifest.Root.Size()))
		if _, err := io.Copy(w, d.images.Open(manifest.Root)); errors.Is(err, images.ErrDamaged) {
			d.cluster.Tell("problem", fmt.Sprintf("image %s: %v", name, err))
		}
	}, nil
}
