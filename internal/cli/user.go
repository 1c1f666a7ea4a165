package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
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
		return a.show(user, func() { a.say("%s (uid %d) may log in to the nodes.", user.Name, user.UID) })
	})
	cmd.Flags().StringVar(&keyPath, "key", "", "their public key, such as id_ed25519.pub; - reads standard input")
	require(cmd, "key")
	return a.withJSON(cmd)
}

func (a *app) userListCommand() *cobra.Command {
	return a.withJSON(command("list", "List the users", 0, func(ctx context.Context, _ []string) error {
		users, err := api.ListUsers.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		return a.show(users, func() {
			table(a, "USER UID ADMIN", users, func(u api.User) []string {
				return []string{u.Name, strconv.Itoa(u.UID), map[bool]string{true: "yes", false: "no"}[u.Admin]}
			})
		})
	}))
}
