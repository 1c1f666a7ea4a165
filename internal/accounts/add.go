package accounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"bastionctl/internal/run"
)

const noLogin = "/usr/sbin/nologin"

var (
	// plainName is safe in a path, passwd and sudoers, and has no "+", which
	// in a login separates the user from the node.
	plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$`)
	// portableName is what we ask of the accounts that we create.
	portableName = regexp.MustCompile(`^[a-z_][a-z0-9_.-]{0,31}$`)
)

// EnsureGroup creates Group if it is absent. Its gid is an ordinary one,
// because images hand out the system range to their own packages.
func EnsureGroup(ctx context.Context) error { return ensureGroup(ctx, Group) }

func ensureGroup(ctx context.Context, name string, flags ...string) error {
	groups, err := lookupGroups(ctx, name)
	if err != nil || len(groups) > 0 {
		return err
	}
	return run.Quietly(ctx, "groupadd", append(flags, name)...)
}

// EnsureService returns the system account of that name, and creates it, with
// no home and no shell, if it is absent.
func EnsureService(ctx context.Context, name string) (User, error) {
	if !portableName.MatchString(name) {
		return User{}, errBadName(name)
	}
	u, found, err := FindUser(ctx, name)
	switch {
	case err != nil:
		return User{}, err
	case !found:
		return createUser(ctx, name, "--system", "--home-dir", "/nonexistent")
	case u.UID == 0 || !isSystem(u.UID):
		return User{}, fmt.Errorf("the account %s (uid %d) is not a service's; rename it with `usermod --login`", name, u.UID)
	}
	return u, nil
}

// Add makes name a cluster user who logs in with the keys in keyFile. Adding
// someone again adds their new keys. If there is no such account, it is created
// with a uid above lastUID.
func Add(ctx context.Context, name string, keyFile []byte, homes string, lastUID int) (User, error) {
	if !plainName.MatchString(name) {
		return User{}, errBadName(name)
	}
	keys, err := parseKeyFile(keyFile)
	if err != nil {
		return User{}, err
	}
	d, err := Load(ctx)
	if err != nil {
		return User{}, err
	}
	if member, ok := d.User(name); ok {
		if d.Standing(member) == Disabled {
			return User{}, fmt.Errorf("%s is disabled; first run `bastionctl user enable %[1]s`", name)
		}
		return member, furnish(member, keys, homes)
	}
	u, found, err := findWithRole(ctx, name)
	if err != nil {
		return User{}, err
	}
	if !found {
		return addNew(ctx, name, keys, homes, freshUIDFlags(d, readOwners(homes), lastUID))
	}
	if err := checkNewcomer(ctx, u, readOwners(homes)); err != nil {
		return User{}, err
	}
	return u, enrol(ctx, u, keys, homes)
}

func findWithRole(ctx context.Context, name string) (u User, found bool, err error) {
	u, found, err = FindUser(ctx, name)
	roles, rolesErr := lookupRoles(ctx)
	u.Admin = found && inAny(u, roles, AdminGroups...)
	return u, found, errors.Join(err, rolesErr)
}

// checkNewcomer returns why an existing account must not join the cluster.
func checkNewcomer(ctx context.Context, u User, homes owners) error {
	switch {
	case isSystem(u.UID):
		return fmt.Errorf("%s is a system account (uid %d) and cannot use the cluster; choose another name", u.Name, u.UID)
	case !plainName.MatchString(u.Name):
		return errBadName(u.Name)
	case !u.Admin && hasSudo(ctx, u.Name):
		return fmt.Errorf("%s may use sudo but is in no admin group, and as a cluster user would be locked out of the bastion; first run `usermod -aG sudo %[1]s`", u.Name)
	}
	return homes.checkUnused(u)
}

// hasSudo finds rights that come from sudoers, or from a group of another name.
func hasSudo(ctx context.Context, name string) bool {
	out, _ := run.Output(ctx, "env", "LC_ALL=C", "sudo", "--non-interactive", "--list", "--other-user", name) // there may be no sudo
	return strings.Contains(out, "may run the following commands")
}

func addNew(ctx context.Context, name string, keys []authorizedKey, homes string, flags []string) (User, error) {
	home := filepath.Join(homes, name)
	if err := checkNew(name, home); err != nil {
		return User{}, err
	}
	u, err := createUser(ctx, name, append(flags, "--home-dir", home)...)
	if err != nil {
		return User{}, err
	}
	if err := enrol(ctx, u, keys, homes); err != nil {
		undo := run.Quietly(context.WithoutCancel(ctx), "userdel", name)
		return User{}, errors.Join(err, undo, removeHome(u, home))
	}
	return u, nil
}

func checkNew(name, home string) error {
	if !portableName.MatchString(name) {
		return errBadName(name)
	}
	// An account gets a group of its own name, and these groups carry rights.
	if name == Group || name == DisabledGroup || slices.Contains(AdminGroups, name) {
		return fmt.Errorf("%s is the name of a group with special rights; choose another name", name)
	}
	if _, err := os.Lstat(home); err == nil {
		return fmt.Errorf("%s exists but the account %s does not; move it away, or first create the account with its owner's uid (`useradd --uid`)", home, name)
	}
	return nil
}

func errBadName(name string) error {
	return fmt.Errorf("%.80q cannot be a user name; use up to 32 of a-z, 0-9, '_', '.' and '-', starting with a letter", name)
}

// createUser is not cut short by ctx: half an account would be left behind.
func createUser(ctx context.Context, name string, flags ...string) (User, error) {
	ctx = context.WithoutCancel(ctx)
	flags = append(flags, "--no-create-home", "--user-group", "--shell", noLogin, name)
	if err := run.Quietly(ctx, "useradd", flags...); err != nil {
		return User{}, err
	}
	u, found, err := FindUser(ctx, name)
	if err == nil && !found {
		err = fmt.Errorf("created %s, but getent does not find it; check /etc/nsswitch.conf", name)
	}
	return u, err
}

// enrol joins Group last, so that nobody is a member without a home and keys.
func enrol(ctx context.Context, u User, keys []authorizedKey, homes string) error {
	if err := errors.Join(EnsureGroup(ctx), welcome(u, homes)); err != nil {
		return err
	}
	if err := furnish(u, keys, homes); err != nil {
		return err
	}
	return run.Quietly(ctx, "usermod", "--append", "--groups", Group, u.Name)
}

func furnish(u User, keys []authorizedKey, homes string) error {
	if err := EnsureHome(u, homes); err != nil {
		return err
	}
	for _, file := range (Keyring{Homes: homes}).files(u, false) {
		if err := checkSameOptions(file.keys, keys); err != nil {
			return fmt.Errorf("%s: %w", file.path, err)
		}
	}
	if err := asOwner(u, func() error { return appendKeys(u.keyHolder(homes), keys) }); err != nil {
		return fmt.Errorf("saving the keys of %s: %w", u.Name, err)
	}
	return nil
}
