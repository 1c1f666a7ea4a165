package accounts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"bastionctl/internal/run"
)

// Candidate is an account of the bastion that might join the cluster.
type Candidate struct {
	User
	Keys     int      // that it could log in with
	Warnings []string // about the others
	Skipped  string   // why it is left out, if it is
}

// Survey returns what importing the accounts would do, and changes nothing.
// With no names it takes every person's account, and skips those that do not
// suit; a named one that does not suit is an error.
func (r Keyring) Survey(ctx context.Context, names []string) ([]Candidate, error) {
	users, err := newcomers(ctx, names)
	if err != nil {
		return nil, err
	}
	expired, err := lookupExpired(ctx, users)
	if err != nil {
		return nil, err
	}
	homes := readOwners(r.Homes)
	var all []Candidate
	for _, u := range users {
		c := r.inspect(u, true)
		switch unfit := errors.Join(checkNewcomer(ctx, u, homes), checkHome(u, r.Homes)); {
		case names != nil:
			err = errors.Join(err, unfit)
		case unfit != nil:
			c.Skipped = strings.ReplaceAll(unfit.Error(), "\n", "; ")
		case expired[u.Name]:
			c.Skipped = "the account has expired"
		case !u.HasShell():
			c.Skipped = "it has no shell now; name it to import it all the same"
		case c.Keys == 0:
			c.Skipped = fmt.Sprintf("it has no key that works; run `bastionctl user add %s --key FILE`", u.Name)
		}
		all = append(all, c)
	}
	return all, err
}

// newcomers leaves out those who are in the cluster already.
func newcomers(ctx context.Context, names []string) ([]User, error) {
	d, err := Load(ctx)
	if err != nil || names == nil {
		return slices.DeleteFunc(d.Others, func(u User) bool { return isSystem(u.UID) }), err
	}
	var users []User
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if _, member := d.User(name); member {
			continue
		}
		u, found, err := findWithRole(ctx, name)
		if err != nil {
			return nil, err
		}
		if !found {
			return nil, fmt.Errorf("the bastion has no account %.80q; create one with `bastionctl user add`", name)
		}
		users = append(users, u)
	}
	return users, nil
}

// Inspect counts the keys that u could log in with, and explains the others.
func (r Keyring) Inspect(u User) Candidate { return r.inspect(u, false) }

func (r Keyring) inspect(u User, joining bool) Candidate {
	c, now := Candidate{User: u}, time.Now()
	for _, file := range r.files(u, joining) {
		if file.err != nil && !errors.Is(file.err, fs.ErrNotExist) {
			c.Warnings = append(c.Warnings, strings.ReplaceAll(file.err.Error(), "\n", "; "))
		}
		for _, k := range file.keys {
			p, err := k.policy(now.Location())
			if err == nil {
				err = p.checkExpiry(now)
			}
			if err != nil {
				c.Warnings = append(c.Warnings, fmt.Sprintf("%s, line %d: %v", file.path, k.line, err))
			} else {
				c.Keys++
			}
		}
	}
	return c
}

// Import gives the accounts their cluster homes, and then makes them members
// of Group: all of them, or none.
func Import(ctx context.Context, users []User, homes string) error {
	for _, u := range users {
		if err := welcome(u, homes); err != nil {
			return err
		}
	}
	if err := EnsureGroup(ctx); err != nil {
		return err
	}
	return setMembership(ctx, Group, Names(users), true)
}

// setMembership adds the users to a group or removes them, and undoes that if it fails for one.
func setMembership(ctx context.Context, group string, names []string, member bool) error {
	flag := map[bool]string{true: "--add", false: "--delete"}
	for i, name := range names {
		if err := run.Quietly(ctx, "gpasswd", flag[member], name, group); err != nil {
			for _, done := range names[:i] {
				err = errors.Join(err, run.Quietly(ctx, "gpasswd", flag[!member], done, group))
			}
			return err
		}
	}
	return nil
}
