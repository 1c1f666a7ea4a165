package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
)

const maxTypedFile = 1 << 20

// open opens a file that the admin named; "-" is standard input.
func (a *app) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.in), nil
	}
	return os.Open(path)
}

func (a *app) readTyped(path string) ([]byte, error) {
	f, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxTypedFile+1))
	if len(data) > maxTypedFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB, so it is not the right file", path)
	}
	return data, err
}

func (a *app) userAddCommand() *cobra.Command {
	var keyPath string
	cmd := command("add NAME --key FILE", "Let someone log in to the nodes, or give them a further key", 1, func(ctx context.Context, args []string) error {
		keyFile, err := a.readTyped(keyPath)
		if err != nil {
			return err
		}
		user, err := api.AddUser.Call(ctx, a.client, api.NewUser{Name: args[0], KeyFile: keyFile})
		if err != nil {
			return err
		}
		if user.State != "active" {
			err = fmt.Errorf("the key is saved, but the account of %s has expired: see `chage --list %[1]s`", user.Name)
		}
		err = errors.Join(err, collisions(user))
		return errors.Join(err, a.show(user, func() {
			for _, warning := range user.Warnings {
				a.say("warning: %s", printable(warning))
			}
			if err == nil {
				a.say("%s (uid %d) may log in to the nodes.", user.Name, user.UID)
			}
		}))
	})
	cmd.Flags().StringVar(&keyPath, "key", "", "their public key, such as id_ed25519.pub; - reads standard input")
	require(cmd, "key")
	return a.withJSON(cmd)
}

func (a *app) userListCommand() *cobra.Command {
	return a.withJSON(command("list", "List the users, and where they have work", 0, func(ctx context.Context, _ []string) error {
		users, err := api.ListUsers.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		return a.show(users, func() {
			table(a, "USER UID ADMIN STATE NODES", users, func(u api.User) []string {
				return []string{u.Name, strconv.Itoa(u.UID), map[bool]string{true: "yes", false: "no"}[u.Admin], u.State, cmp.Or(nodeset.Fold(u.Nodes), "-")}
			})
			if err := collisions(users...); err != nil {
				a.say("%s", err)
			}
		})
	}))
}

// collisions names the users whom some node cannot take.
func collisions(users ...api.User) (err error) {
	for _, u := range users {
		if len(u.Collisions) > 0 {
			err = errors.Join(err, fmt.Errorf("%s cannot log in to %s, where the image has an account with that name or uid %d: see `bastionctl status`",
				u.Name, nodeset.Fold(u.Collisions), u.UID))
		}
	}
	return err
}

func (a *app) userDisableCommand() *cobra.Command {
	return a.withJSON(command("disable NAME...", "End users' sessions and jobs, and keep them out; their files stay", 1, func(ctx context.Context, names []string) error {
		users, err := api.DisableUsers.Call(ctx, a.client, api.Disabling{Names: names, Disabled: true})
		if err != nil {
			return err
		}
		return a.show(users, func() {
			a.say("Disabled %s, and ended their processes on the nodes. Their files are as they were.", strings.Join(names, ", "))
		})
	}))
}

func (a *app) userEnableCommand() *cobra.Command {
	return a.withJSON(command("enable NAME...", "Let disabled users log in again, with the keys that they had", 1, func(ctx context.Context, names []string) error {
		users, err := api.DisableUsers.Call(ctx, a.client, api.Disabling{Names: names})
		if err != nil {
			return err
		}
		return a.show(users, func() {
			for _, u := range users {
				a.say("%s is %s.", u.Name, u.State)
			}
		})
	}))
}
