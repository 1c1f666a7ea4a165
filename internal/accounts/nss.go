package accounts

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"bastionctl/internal/run"
)

// A static binary cannot load NSS modules, so every lookup goes through getent.

func listUsers(ctx context.Context) ([]User, error) {
	out, err := run.Output(ctx, "getent", "passwd")
	return parseUsers(out), err
}

func lookupUsers(ctx context.Context, names ...string) ([]User, error) {
	out, err := getent(ctx, "passwd", names)
	return parseUsers(out), err
}

func lookupGroups(ctx context.Context, namesOrGIDs ...string) ([]UnixGroup, error) {
	out, err := getent(ctx, "group", namesOrGIDs)
	return parseGroups(out), err
}

// lookupGIDs returns the gids of the users' supplementary groups.
func lookupGIDs(ctx context.Context, names ...string) ([]string, error) {
	out, err := getent(ctx, "initgroups", names)
	var gids []string
	for field := range strings.FieldsSeq(out) {
		if _, ok := parseID(field); ok {
			gids = append(gids, field)
		}
	}
	return gids, err
}

// lookupExpired returns the names of those whose accounts have expired, as pam_unix sees it.
func lookupExpired(ctx context.Context, users []User) (map[string]bool, error) {
	out, err := getent(ctx, "shadow", Names(users))
	expired, today := map[string]bool{}, time.Now().Unix()/(24*60*60)
	for line := range strings.Lines(out) {
		if f := strings.Split(line, ":"); len(f) > 7 {
			day, ok := parseID(f[7])
			expired[f[0]] = ok && int64(day) <= today
		}
	}
	return expired, err
}

// Names returns the users' names.
func Names(users []User) []string {
	names := make([]string, len(users))
	for i, u := range users {
		names[i] = u.Name
	}
	return names
}

// FindUser returns the account of that name, in the cluster or not.
func FindUser(ctx context.Context, name string) (u User, found bool, err error) {
	users, err := lookupUsers(ctx, name)
	if err != nil || len(users) == 0 {
		return User{}, false, err
	}
	if users[0].Name != name {
		return User{}, false, fmt.Errorf("%q stands for the account %q; use that name", name, users[0].Name)
	}
	return users[0], true, nil
}

// getent returns the entries that exist for keys.
func getent(ctx context.Context, database string, keys []string) (string, error) {
	if len(keys) == 0 {
		return "", nil
	}
	const someNotFound = 2
	out, err := run.Output(ctx, "getent", append([]string{"--", database}, keys...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == someNotFound {
		return out, nil
	}
	return out, err
}

// parseUsers reads text in the format of passwd(5), skipping other lines.
func parseUsers(text string) []User {
	var users []User
	for line := range strings.SplitSeq(text, "\n") {
		f := strings.SplitN(line, ":", 7)
		if len(f) < 7 {
			continue
		}
		uid, okUID := parseID(f[2])
		gid, okGID := parseID(f[3])
		if okUID && okGID {
			users = append(users, User{Name: f[0], UID: uid, GID: gid, Gecos: f[4], Home: f[5], Shell: f[6]})
		}
	}
	return users
}

// parseGroups reads text in the format of group(5), skipping other lines.
func parseGroups(text string) []UnixGroup {
	var groups []UnixGroup
	for line := range strings.SplitSeq(text, "\n") {
		f := strings.SplitN(line, ":", 4)
		if len(f) < 4 {
			continue
		}
		if gid, ok := parseID(f[2]); ok {
			members := strings.FieldsFunc(f[3], func(r rune) bool { return r == ',' })
			groups = append(groups, UnixGroup{Name: f[0], GID: gid, Members: members})
		}
	}
	return groups
}

func parseID(s string) (int, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	return int(id), err == nil
}
