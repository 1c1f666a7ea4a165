package accounts

import (
	"fmt"
	"math"
	"path"
	"slices"
)

// Roster is the accounts that a node should have.
type Roster struct {
	Users  []User      `json:"users"`
	Groups []UnixGroup `json:"groups"`

	guest     bool        // on a system that has people of its own: see Beside
	residents []string    // those of them who are the cluster's too
	foreign   []UnixGroup // its groups, which its files need not show
}

// Roster returns the active users as nodes see them: at home in /home, and
// with a shell even if they have none on the bastion.
func (d Directory) Roster() Roster {
	r := Roster{Users: d.With(Active), Groups: slices.Clone(d.Groups)}
	for i, u := range r.Users {
		r.Users[i].Home = "/home/" + u.Name
		if !u.HasShell() {
			r.Users[i].Shell = "/bin/bash"
		}
	}
	return r
}

// HasShell reports whether the account can run anything when it logs in.
func (u User) HasShell() bool {
	shell := path.Base(u.Shell)
	return shell != "nologin" && shell != "false"
}

// image is what a node has without us.
type image struct {
	users    []User
	groups   []UnixGroup
	hasShell func(path string) bool
}

// fit returns the part of r that can live beside the image's accounts, and a
// sentence on each thing that had to give way.
func (r Roster) fit(img image) (Roster, []string) {
	img.groups = slices.Concat(img.groups, r.foreign)
	f := fitter{Roster: Roster{guest: r.guest}, image: img, admitted: map[string]bool{}}
	for _, u := range r.Users {
		f.addUser(u)
	}
	for _, g := range r.Groups {
		if g.Name != Group {
			f.addGroup(g)
		}
	}
	clusterGID := f.addCluster(r)
	for i, u := range f.Users {
		if !f.mayBePrimary(u.GID, r.Groups) {
			f.Users[i].GID = clusterGID
			f.report("user %s has the primary group %s here: gid %d means something else in the image", u.Name, Group, u.GID)
		}
	}
	return f.Roster, f.conflicts
}

// fitter builds the result of fit.
type fitter struct {
	Roster
	image     image
	admitted  map[string]bool
	conflicts []string
}

func (f *fitter) report(format string, args ...any) {
	f.conflicts = append(f.conflicts, fmt.Sprintf(format, args...))
}

func (f *fitter) addUser(u User) {
	rival := slices.IndexFunc(f.image.users, func(o User) bool { return o.Name == u.Name || o.UID == u.UID })
	switch {
	case !plainName.MatchString(u.Name) || !usableID(u.UID) || f.admitted[u.Name]:
		f.report("user %q (uid %d) is left out: a node cannot take that name or uid", u.Name, u.UID)
	case rival >= 0:
		o := f.image.users[rival]
		f.report("user %s (uid %d) is left out: the image has the account %s (uid %d); remove that from the image", u.Name, u.UID, o.Name, o.UID)
	default:
		if !f.image.hasShell(u.Shell) {
			u.Shell = "/bin/sh"
		}
		f.Users = append(f.Users, u)
		f.admitted[u.Name] = true
	}
}

// addGroup never puts anyone into a group of the image, or into a system group.
func (f *fitter) addGroup(g UnixGroup) {
	if g.Members = keep(g.Members, f.admitted); isSystem(g.GID) {
		g.Members = nil
	}
	if len(g.Members) == 0 && !slices.ContainsFunc(f.Users, g.has) {
		return
	}
	named := func(o UnixGroup) bool { return o.Name == g.Name }
	switch {
	case f.image.hasSame(g) && len(g.Members) == 0:
	case !plainName.MatchString(g.Name) || !usableID(g.GID) || slices.ContainsFunc(f.Groups, named):
		f.report("group %q (gid %d) is left out: a node cannot take that name or gid", g.Name, g.GID)
	case slices.ContainsFunc(f.image.groups, named) || f.image.usesGID(g.GID):
		f.report("group %s (gid %d) is left out: the image uses that name or gid", g.Name, g.GID)
	default:
		f.Groups = append(f.Groups, g)
	}
}

// addCluster adds Group, which sshd lets in, with exactly the admitted users.
// No login works without it, so it moves to a free gid if its own is taken.
func (f *fitter) addCluster(r Roster) (gid int) {
	if i := slices.IndexFunc(r.Groups, func(g UnixGroup) bool { return g.Name == Group }); i >= 0 {
		gid = r.Groups[i].GID
	}
	if !usableID(gid) || f.image.usesGID(gid) {
		const spare = 60001 // above what groupadd hands out
		for gid = spare; f.image.usesGID(gid) || hasGID(r.Groups, gid); {
			gid++
		}
	}
	cluster := UnixGroup{Name: Group, GID: gid, Members: slices.Clone(r.residents)}
	for _, u := range f.Users {
		cluster.Members = append(cluster.Members, u.Name)
	}
	f.Groups = append(f.Groups, cluster)
	return gid
}

// mayBePrimary reports whether gid gives on the node no more than it does on the bastion.
func (f *fitter) mayBePrimary(gid int, bastion []UnixGroup) bool {
	if hasGID(f.Groups, gid) {
		return true
	}
	if !f.image.usesGID(gid) {
		return usableID(gid) && !isSystem(gid)
	}
	return slices.ContainsFunc(bastion, func(g UnixGroup) bool {
		return g.GID == gid && f.image.hasSame(g) && (!isSystem(gid) || g.Name == "users")
	})
}

func (img image) hasSame(g UnixGroup) bool {
	return slices.ContainsFunc(img.groups, func(o UnixGroup) bool { return o.Name == g.Name && o.GID == g.GID })
}

func (img image) usesGID(gid int) bool {
	return hasGID(img.groups, gid) || slices.ContainsFunc(img.users, func(u User) bool { return u.GID == gid })
}

func hasGID(groups []UnixGroup, gid int) bool {
	return slices.ContainsFunc(groups, func(g UnixGroup) bool { return g.GID == gid })
}

func usableID(id int) bool { return id > 0 && id < math.MaxUint32 }
