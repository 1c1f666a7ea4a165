package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
)

func (a *app) userImportCommand() *cobra.Command {
	var dryRun, yes bool
	cmd := command("import [NAME...]", "Make accounts that the bastion has into cluster users, with their uids and keys", 0, func(ctx context.Context, names []string) error {
		request := api.UserImport{DryRun: true}
		if len(names) > 0 {
			request.Names = names
		}
		candidates, err := api.ImportUsers.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		if err := a.show(candidates, func() { a.printCandidates(candidates) }); err != nil || dryRun {
			return err
		}
		var chosen []string // by name, so that it is these and no others
		for _, c := range candidates {
			if c.Skipped == "" {
				chosen = append(chosen, c.Name)
			}
		}
		if chosen == nil {
			return nil
		}
		if !yes {
			if err := a.ask(ctx, "Import them?"); err != nil {
				return err
			}
		}
		return a.importUsers(ctx, chosen)
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what it would do")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return a.withJSON(cmd)
}

func (a *app) importUsers(ctx context.Context, names []string) error {
	if _, err := api.ImportUsers.Call(ctx, a.client, api.UserImport{Names: names}); err != nil {
		return err
	}
	if !a.json {
		a.say("Imported %d.", len(names))
	}
	users, err := api.ListUsers.Call(ctx, a.client, api.None{})
	return errors.Join(err, collisions(slices.DeleteFunc(users, func(u api.User) bool { return !slices.Contains(names, u.Name) })...))
}

func (a *app) printCandidates(candidates []api.Candidate) {
	if len(candidates) == 0 {
		a.say("There is nobody to import who is not in the cluster already.")
		return
	}
	table(a, "ACCOUNT UID KEYS EFFECT", candidates, func(c api.Candidate) []string {
		return []string{printable(c.Name), strconv.Itoa(c.UID), strconv.Itoa(c.Keys), printable(effect(c))}
	})
	for _, c := range candidates {
		for _, warning := range c.Warnings {
			a.say("warning: %s", printable(warning))
		}
	}
	if i := slices.IndexFunc(candidates, func(c api.Candidate) bool { return c.Skipped == "" && c.Home != c.ClusterHome }); i >= 0 {
		c := candidates[i]
		a.say("No file is moved, and nodes see a new home. To bring files along afterwards:\n  runuser -u %s -- rsync -a --exclude /.ssh/authorized_keys %s/ %s/",
			c.Name, printable(c.Home), c.ClusterHome)
	}
}

func effect(c api.Candidate) string {
	switch {
	case c.Skipped != "":
		return "skipped: " + c.Skipped
	case c.Admin:
		return "an admin: keeps their shell on the bastion, and gets sudo on nodes"
	case c.LosesShell:
		return "loses their shell on the bastion, and logs in to nodes instead"
	default:
		return "logs in to nodes"
	}
}
