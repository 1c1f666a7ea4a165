package accounts

import (
	"context"
	"fmt"
	"slices"
)

// SetDisabled disables cluster users, or enables them again: all of them, or none.
func SetDisabled(ctx context.Context, names []string, disabled bool) error {
	d, err := Load(ctx)
	if err != nil {
		return err
	}
	var changing []string
	for _, name := range names {
		u, member := d.User(name)
		if !member {
			return fmt.Errorf("%.80q is not a user of the cluster; see `bastionctl user list`", name)
		}
		if u.Admin && disabled {
			return fmt.Errorf("%s is an admin, and would keep root on the bastion; first take that away, as with `gpasswd --delete %[1]s sudo`", name)
		}
		if (d.Standing(u) == Disabled) != disabled && !slices.Contains(changing, name) {
			changing = append(changing, name)
		}
	}
	if err := ensureGroup(ctx, DisabledGroup, "--system"); err != nil {
		return err
	}
	return setMembership(ctx, DisabledGroup, changing, disabled)
}
