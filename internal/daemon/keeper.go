package daemon

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bastionctl/internal/accounts"
	"bastionctl/internal/cluster"
	"bastionctl/internal/config"
	"bastionctl/internal/host"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/wire"
	"bastionctl/nfs"
)

// syncEvery is how soon a change made with the system's own tools is noticed.
const syncEvery = 5 * time.Second

// keeper keeps the bastion's network, exports, homes and sshd in step with its accounts and nodes.
type keeper struct {
	cfg     config.Config
	cluster *cluster.Cluster
	userCA  ed25519.PublicKey
	urged   chan struct{}
	latest  atomic.Pointer[snapshot]

	mu       sync.Mutex // held by a sync; guards what it has applied
	exported applied[netip.Addr]
	barred   applied[string]
	homes    applied[accounts.User]
}

// snapshot is what the last sync found. It is never changed.
type snapshot struct {
	directory   accounts.Directory
	accountsErr error // if set, directory is an earlier one
	problems    []string
	upstream    []netip.AddrPort // the bastion's name servers
}

// applied spares the work of applying a list that is as it last was.
type applied[T comparable] struct {
	list []T
	ok   bool
}

func (a *applied[T]) set(list []T, apply func() error) (err error) {
	if !a.ok || !slices.Equal(a.list, list) {
		err = apply()
		a.list, a.ok = list, err == nil
	}
	return err
}

func (k *keeper) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncEvery):
		case <-k.urged:
		}
		k.sync(ctx)
	}
}

// urge asks for a sync without waiting, so that nodes that enrol together share one.
func (k *keeper) urge() {
	select {
	case k.urged <- struct{}{}:
	default:
	}
}

// between runs a change between two syncs. One that saw an account half made
// would bar it from sshd, and the reloads would turn admins away for a moment.
func (k *keeper) between(change func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return change()
}

// sync never fails: what it cannot do shows in `status`, and is tried again.
func (k *keeper) sync(ctx context.Context) *snapshot {
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	old, next := k.latest.Load(), &snapshot{upstream: upstream(k.cfg.Network)}
	if old == nil {
		old = new(snapshot)
	}
	var err error
	if next.directory, next.accountsErr = accounts.Load(ctx); next.accountsErr != nil {
		next.directory = old.directory // a directory that is away has not lost its users
	} else {
		err = errors.Join(k.cluster.NoteUID(next.directory.HighestUID()), k.guardSSH(ctx, next.directory), k.export(ctx, next.directory), k.makeHomes(next.directory))
		k.cluster.Share(k.settings(next.directory))
	}
	if err = errors.Join(next.accountsErr, err, k.keepNetwork(ctx)); err != nil {
		next.problems = []string{err.Error()}
	}
	k.latest.Store(next)
	if err != nil && !slices.Equal(old.problems, next.problems) {
		k.cluster.Tell("problem", err.Error())
	}
	return next
}

func (k *keeper) keepNetwork(ctx context.Context) error {
	mended, err := host.MendNetwork(ctx, k.cfg)
	if mended && err == nil {
		k.cluster.Tell("mended", "something removed the firewall or the address of "+k.cfg.Network.LAN+"; they are back")
	}
	return errors.Join(err, host.PinAddress(k.cfg.Network.Address, len(k.cluster.Nodes()) > 0))
}

func (k *keeper) settings(directory accounts.Directory) wire.Settings {
	settings := wire.Settings{
		UserCA: k.userCA, Roster: directory.Roster(), People: views(directory.People(), func(u accounts.User) int { return u.UID }),
		Disabled: directory.With(accounts.Disabled), Resolvers: resolvers(k.cfg.Network), Pace: pace(k.cfg),
	}
	for _, share := range host.Shares(k.cfg) {
		settings.Mounts = append(settings.Mounts, share.Mount(k.cfg.Network.Address.Addr()))
	}
	return settings
}

// guardSSH also bars those whose keys any node could change, and whom the
// cluster's group does not: a user who was made an admin, or was taken out of it.
func (k *keeper) guardSSH(ctx context.Context, directory accounts.Directory) error {
	var barred []string
	var problems error
	shared := func(u accounts.User) bool {
		return slices.ContainsFunc(host.Shares(k.cfg), func(s nfs.Share) bool { return s.Holds(u.Home) })
	}
	for _, user := range directory.Others {
		if !user.HasShell() && shared(user) {
			barred = append(barred, user.Name)
		}
	}
	for _, user := range directory.Users {
		if user.Admin && shared(user) {
			barred = append(barred, user.Name)
			problems = errors.Join(problems, fmt.Errorf("the admin %s cannot log in to the bastion, because nodes can write to their home: "+
				"give them one outside the share (mkdir, chown, usermod --home /home/%[1]s %[1]s), with a fresh authorized_keys", user.Name))
		}
	}
	return errors.Join(problems, k.barred.set(barred, func() error { return hostssh.Guard(ctx, barred) }))
}

// export gives the shares to the enrolled nodes, or to nobody if they are unsafe.
func (k *keeper) export(ctx context.Context, directory accounts.Directory) error {
	shares := host.Shares(k.cfg)
	unsafe := host.CheckShares(shares, directory.Admins)
	var clients []netip.Addr
	for _, n := range k.cluster.Nodes() {
		if n.Key != nil && unsafe == nil {
			clients = append(clients, n.IP)
		}
	}
	return errors.Join(unsafe, k.exported.set(clients, func() error { return nfs.Export(ctx, nfs.ExportsFile, shares, clients) }))
}

func (k *keeper) makeHomes(directory accounts.Directory) error {
	return k.homes.set(directory.Users, func() (err error) {
		for _, user := range directory.Users {
			err = errors.Join(err, accounts.EnsureHome(user, k.cfg.Storage.Homes))
		}
		return err
	})
}
