// Package accounts makes the bastion's Unix accounts the cluster's users: it
// lists and creates them, checks their keys, and copies them to nodes.
package accounts

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
)

// Group is the Unix group whose members may use the cluster.
const Group = "cluster"

// DisabledGroup marks the users who may not log in. They stay in Group, which
// is what keeps them out of the bastion's own sshd.
const DisabledGroup = "cluster-disabled"

// Standing says whether a user may log in, and if not, why.
type Standing string

// The standings.
const (
	Active   Standing = "active"
	Disabled Standing = "disabled"
	Expired  Standing = "expired" // by the date in shadow(5)
)

// AdminGroups are the groups whose members administer the bastion.
var AdminGroups = []string{"root", "sudo", "wheel", "admin"}

// User is a Unix account.
type User struct {
	Name  string `json:"name"`
	UID   int    `json:"uid"`
	GID   int    `json:"gid"`
	Gecos string `json:"gecos"`
	Home  string `json:"home"`
	Shell string `json:"shell"`
	Admin bool   `json:"admin"`
}

// at returns u with the home that they have in homes.
func (u User) at(homes string) User {
	u.Home = filepath.Join(homes, u.Name)
	return u
}

// UnixGroup is a Unix group. Members need not list those whose primary group it is.
type UnixGroup struct {
	Name    string   `json:"name"`
	GID     int      `json:"gid"`
	Members []string `json:"members"`
}

func (g UnixGroup) has(u User) bool {
	return u.GID == g.GID || slices.Contains(g.Members, u.Name)
}

// Directory is the bastion's accounts at one moment. Every list is sorted by name.
type Directory struct {
	// Users are the members of Group. None has uid 0.
	Users []User `json:"users"`
	// Groups are the groups of Users, with only Users as members. A system
	// group is here only if it is someone's primary group.
	Groups []UnixGroup `json:"groups"`
	// Admins are root and the members of AdminGroups, in the cluster or not.
	Admins []User `json:"admins"`
	// Others are the accounts outside Group, as far as NSS lists them.
	Others []User `json:"others"`

	barred map[string]Standing
}

// Standing returns that of a cluster user.
func (d Directory) Standing(u User) Standing { return cmp.Or(d.barred[u.Name], Active) }

// People returns the cluster's users, and every other account that is no system's.
func (d Directory) People() []User {
	return slices.Concat(d.Users, slices.DeleteFunc(slices.Clone(d.Others), func(u User) bool { return isSystem(u.UID) }))
}

// With returns the cluster users who have a standing.
func (d Directory) With(s Standing) []User {
	return slices.DeleteFunc(slices.Clone(d.Users), func(u User) bool { return d.Standing(u) != s })
}

// User returns the cluster user of that name.
func (d Directory) User(name string) (User, bool) {
	i := slices.IndexFunc(d.Users, func(u User) bool { return u.Name == name })
	if i < 0 {
		return User{}, false
	}
	return d.Users[i], true
}

// Load reads the directory through NSS, in at most six calls of getent.
func Load(ctx context.Context) (Directory, error) {
	roles, err := lookupRoles(ctx)
	if err != nil {
		return Directory{}, err
	}
	everyone, err := candidates(ctx, roles)
	if err != nil {
		return Directory{}, err
	}
	d := classify(everyone, roles)
	groups, groupsErr := groupsOf(ctx, d.Users)
	expired, expiredErr := lookupExpired(ctx, d.Users)
	if err := errors.Join(groupsErr, expiredErr); err != nil {
		return Directory{}, err
	}
	d.Groups = sharedGroups(append(roles, groups...), d.Users)
	for _, u := range d.Users {
		if inAny(u, roles, DisabledGroup) {
			d.barred[u.Name] = Disabled
		} else if expired[u.Name] {
			d.barred[u.Name] = Expired
		}
	}
	return d, nil
}

func lookupRoles(ctx context.Context) ([]UnixGroup, error) {
	return lookupGroups(ctx, append([]string{Group, DisabledGroup}, AdminGroups...)...)
}

// candidates returns all who may belong to the groups. Only a listing finds
// members by their primary group, and only a lookup by name finds those in a
// directory service that refuses to list.
func candidates(ctx context.Context, groups []UnixGroup) ([]User, error) {
	listed, err := listUsers(ctx)
	if err != nil {
		return nil, err
	}
	missing := map[string]bool{}
	for _, g := range groups {
		for _, name := range g.Members {
			missing[name] = true
		}
	}
	for _, u := range listed {
		delete(missing, u.Name)
	}
	named, err := lookupUsers(ctx, slices.Collect(maps.Keys(missing))...)
	return append(listed, named...), err
}

func groupsOf(ctx context.Context, users []User) ([]UnixGroup, error) {
	var primary []string
	for _, u := range users {
		primary = append(primary, strconv.Itoa(u.GID))
	}
	further, err := lookupGIDs(ctx, Names(users)...)
	if err != nil {
		return nil, err
	}
	gids := slices.Concat(primary, further)
	slices.Sort(gids)
	return lookupGroups(ctx, slices.Compact(gids)...)
}

// classify picks the cluster's users and the admins out of everyone.
func classify(everyone []User, roles []UnixGroup) Directory {
	d := Directory{barred: map[string]Standing{}}
	for _, u := range byName(everyone, func(u User) string { return u.Name }) {
		u.Admin = u.UID == 0 || inAny(u, roles, AdminGroups...)
		if u.Admin {
			d.Admins = append(d.Admins, u)
		}
		if u.UID != 0 && inAny(u, roles, Group) {
			d.Users = append(d.Users, u)
		} else {
			d.Others = append(d.Others, u)
		}
	}
	return d
}

func inAny(u User, groups []UnixGroup, names ...string) bool {
	return slices.ContainsFunc(groups, func(g UnixGroup) bool { return slices.Contains(names, g.Name) && g.has(u) })
}

// sharedGroups cuts groups down to what nodes need to know of them.
func sharedGroups(groups []UnixGroup, users []User) []UnixGroup {
	isUser, isPrimary := map[string]bool{}, map[int]bool{}
	for _, u := range users {
		isUser[u.Name], isPrimary[u.GID] = true, true
	}
	var shared []UnixGroup
	for _, g := range byName(groups, func(g UnixGroup) string { return g.Name }) {
		g.Members = keep(slices.Compact(slices.Sorted(slices.Values(g.Members))), isUser)
		if g.Name == Group || isPrimary[g.GID] || len(g.Members) > 0 && !isSystem(g.GID) {
			shared = append(shared, g)
		}
	}
	return shared
}

// byName sorts entries. Of two with one name it keeps the first, as NSS does.
func byName[T any](entries []T, name func(T) string) []T {
	sorted := slices.SortedStableFunc(slices.Values(entries), func(a, b T) int { return cmp.Compare(name(a), name(b)) })
	return slices.CompactFunc(sorted, func(a, b T) bool { return name(a) == name(b) })
}

func keep(names []string, wanted map[string]bool) []string {
	var kept []string
	for _, name := range names {
		if wanted[name] {
			kept = append(kept, name)
		}
	}
	return kept
}

// isSystem reports whether a uid or gid is one of those that distributions keep for themselves.
func isSystem(id int) bool {
	const firstOrdinary, nobody = 1000, 65534
	return id < firstOrdinary || id == nobody
}
