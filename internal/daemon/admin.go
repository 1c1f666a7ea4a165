package daemon

import (
	"context"
	"io"
	"slices"

	"bastionctl/internal/accounts"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/host"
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
		Order: api.Order{Number: n.Order.Number, Image: n.Order.ImageName, Open: n.OrderOpen(), Failure: n.Failure},
	}
	for _, user := range d.keeper.latest.Load().directory.Users {
		if slices.Contains(n.Users, user.UID) {
			view.Users = append(view.Users, user.Name)
		}
	}
	return view
}

func viewImage(i cluster.Image) api.Image {
	return api.Image{Name: i.Name, ID: i.ID.String(), Kernel: i.Kernel, Size: i.Size, Added: i.Added}
}

func viewUser(u accounts.User) api.User { return api.User{Name: u.Name, UID: u.UID, Admin: u.Admin} }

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

func (d *daemon) listUsers(ctx context.Context, _ api.None) ([]api.User, error) {
	directory, err := accounts.Load(ctx)
	return views(directory.Users, viewUser), err
}

func (d *daemon) addUser(ctx context.Context, u api.NewUser) (api.User, error) {
	// A caller who hangs up must not leave half an account.
	user, err := accounts.Add(context.WithoutCancel(ctx), u.Name, u.KeyFile, d.cfg.Storage.Homes)
	if err == nil {
		d.keeper.sync(ctx)
		d.cluster.Tell("user", user.Name+" may log in")
	}
	return viewUser(user), err
}
