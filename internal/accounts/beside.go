package accounts

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Locals returns this system's own accounts, in files or in a directory, that
// have a name or uid of r. It keeps those known before, since a directory that
// is away answers as if it had none.
func (r Roster) Locals(ctx context.Context, known []User) ([]User, error) {
	var keys []string
	for _, u := range r.Users {
		keys = append(keys, u.Name, strconv.Itoa(u.UID))
	}
	found, err := lookupUsers(ctx, keys...)
	ours := readLedger("/")
	var locals []User
	for _, u := range slices.Concat(found, known) {
		if !ours[userClaim(u)] && !slices.Contains(Names(locals), u.Name) {
			locals = append(locals, u)
		}
	}
	return locals, err
}

// Beside fits r to this system, which has people of its own. A local with the
// same name and uid is the same person, and stays as it is. Those who are added
// have their homes under prefix, so that none is hidden.
func (r Roster) Beside(ctx context.Context, locals []User, prefix string) (fitted Roster, conflicts []string, err error) {
	var keys []string
	for _, g := range r.Groups {
		keys = append(keys, g.Name, strconv.Itoa(g.GID))
	}
	groups, err := lookupGroups(ctx, keys...)
	ours := readLedger("/")
	fitted, conflicts = r.beside(locals, prefix)
	fitted.foreign = slices.DeleteFunc(groups, func(g UnixGroup) bool { return ours[groupClaim(g)] })
	return fitted, conflicts, err
}

func (r Roster) beside(present []User, prefix string) (fitted Roster, conflicts []string) {
	fitted = Roster{Groups: r.Groups, guest: true}
	for _, u := range r.Users {
		rival := slices.IndexFunc(present, func(o User) bool { return (o.Name == u.Name) != (o.UID == u.UID) })
		switch {
		case rival >= 0:
			o := present[rival]
			conflicts = append(conflicts, fmt.Sprintf("user %s (uid %d) is left out: the machine has the account %s (uid %d)", u.Name, u.UID, o.Name, o.UID))
		case slices.Contains(Names(present), u.Name):
			fitted.residents = append(fitted.residents, u.Name)
		default:
			if strings.HasPrefix(u.Home, "/home/") {
				u.Home = prefix + u.Home
			}
			fitted.Users = append(fitted.Users, u)
		}
	}
	return fitted, conflicts
}

// CheckGroupFree fails if this system has a Group of its own, which Install would replace.
func CheckGroupFree() error {
	text, err := os.ReadFile("/etc/group")
	ours := readLedger("/")
	if slices.ContainsFunc(parseGroups(string(text)), func(g UnixGroup) bool { return g.Name == Group && !ours[groupClaim(g)] }) {
		return fmt.Errorf("it has a group named %s: rename that, with groupmod --new-name", Group)
	}
	return err
}

// Added reports whether Install has given this system the user's account.
func Added(u User) bool { return readLedger("/")[userClaim(u)] }
