package daemon

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bastionctl/internal/accounts"
	"bastionctl/internal/api"
	"bastionctl/internal/host"
	"bastionctl/internal/nodeset"
)

func (d *daemon) viewUsers(directory accounts.Directory, users []accounts.User) []api.User {
	nodes := d.cluster.Nodes()
	return views(users, func(u accounts.User) api.User {
		view := api.User{Name: u.Name, UID: u.UID, Admin: u.Admin, State: string(directory.Standing(u)), Nodes: []string{}, Collisions: []string{}}
		for _, n := range nodes {
			if slices.Contains(n.Users, u.UID) {
				view.Nodes = append(view.Nodes, n.Name)
			}
			if slices.Contains(n.Missing, u.UID) {
				view.Collisions = append(view.Collisions, n.Name)
			}
		}
		return view
	})
}

func (d *daemon) listUsers(ctx context.Context, _ api.None) ([]api.User, error) {
	directory, err := accounts.Load(ctx)
	return d.viewUsers(directory, directory.Users), err
}

// changeAccounts makes one change at a time, and returns once the running
// nodes have it. A caller who hangs up must not leave half of it.
func (d *daemon) changeAccounts(ctx context.Context, event string, change func(context.Context) error) error {
	if err := d.keeper.between(func() error { return change(context.WithoutCancel(ctx)) }); err != nil {
		return err
	}
	d.cluster.Tell("user", event)
	if err := d.keeper.sync(ctx).accountsErr; err != nil {
		return fmt.Errorf("the change is made, but not yet in force: %w", err)
	}
	return d.spread(ctx)
}

func (d *daemon) addUser(ctx context.Context, request api.NewUser) (api.User, error) {
	var user accounts.User
	err := d.changeAccounts(ctx, request.Name+" may log in", func(ctx context.Context) error {
		var err error
		user, err = accounts.Add(ctx, request.Name, request.KeyFile, d.cfg.Storage.Homes, d.cluster.LastUID())
		return err
	})
	if err != nil {
		return api.User{}, err
	}
	view := d.viewUsers(d.keeper.latest.Load().directory, []accounts.User{user})[0]
	view.Warnings = host.Keyring(d.cfg).Inspect(user).Warnings
	return view, nil
}

func (d *daemon) importUsers(ctx context.Context, request api.UserImport) ([]api.Candidate, error) {
	candidates, err := host.Keyring(d.cfg).Survey(ctx, request.Names)
	var users []accounts.User
	for _, c := range candidates {
		if c.Skipped == "" {
			users = append(users, c.User)
		}
	}
	if err == nil && !request.DryRun && users != nil {
		err = d.changeAccounts(ctx, "imported "+strings.Join(accounts.Names(users), ", "), func(ctx context.Context) error {
			return accounts.Import(ctx, users, d.cfg.Storage.Homes)
		})
	}
	return views(candidates, func(c accounts.Candidate) api.Candidate {
		return api.Candidate{
			Name: c.Name, UID: c.UID, Admin: c.Admin, LosesShell: c.Skipped == "" && !c.Admin && c.HasShell(),
			Home: c.Home, ClusterHome: filepath.Join(d.cfg.Storage.Homes, c.Name),
			Keys: c.Keys, Warnings: append([]string{}, c.Warnings...), Skipped: c.Skipped,
		}
	}), err
}

func (d *daemon) disableUsers(ctx context.Context, request api.Disabling) ([]api.User, error) {
	verb := map[bool]string{true: "disabled ", false: "enabled "}[request.Disabled]
	err := d.changeAccounts(ctx, verb+strings.Join(request.Names, ", "), func(ctx context.Context) error {
		return accounts.SetDisabled(ctx, request.Names, request.Disabled)
	})
	directory := d.keeper.latest.Load().directory
	named := slices.DeleteFunc(slices.Clone(directory.Users), func(u accounts.User) bool { return !slices.Contains(request.Names, u.Name) })
	for _, u := range named {
		if away := d.cluster.OutOfTouch(u.UID); err == nil && request.Disabled && away != nil {
			err = fmt.Errorf("%s is disabled, but had work on %s, which does not report: if it is on, that ends when it reports again", u.Name, nodeset.Fold(away))
		}
	}
	return d.viewUsers(directory, named), err
}
