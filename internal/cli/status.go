package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
)

func (a *app) statusCommand() *cobra.Command {
	return a.withJSON(command("status", "Show what is wrong, and the state of each node", 0, func(ctx context.Context, _ []string) error {
		status, err := api.GetStatus.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		return a.show(status, func() { a.printStatus(status) })
	}))
}

func (a *app) printStatus(status api.Status) {
	for _, problem := range status.Problems {
		a.say("problem: %s", problem)
	}
	ready := 0
	var warnings []string
	warned := map[string][]string{} // identical nodes have identical warnings
	for _, n := range status.Nodes {
		if n.State == stateReady {
			ready++
		}
		if n.Order.Failure != "" {
			a.say("problem: %s: %s", n.Name, n.Order.Failure)
		}
		for _, warning := range n.Warnings {
			if warned[warning] == nil {
				warnings = append(warnings, warning)
			}
			warned[warning] = append(warned[warning], n.Name)
		}
	}
	for _, warning := range warnings {
		a.say("warning: %s: %s", strings.Join(warned[warning], ","), warning)
	}
	if len(status.Nodes) == 0 {
		a.say("No nodes yet: bastionctl node add NAME --mac MAC")
		return
	}
	table(a, "NODE STATE IMAGE USERS DETAIL", status.Nodes, func(n api.Node) []string {
		return []string{n.Name, n.State, cmp.Or(n.Image, "-"), cmp.Or(strings.Join(n.Users, ","), "-"), n.Detail}
	})
	a.say("%d of %d nodes ready", ready, len(status.Nodes))
}

func (a *app) eventsCommand() *cobra.Command {
	var query api.EventQuery
	cmd := command("events", "Show what has happened", 0, func(ctx context.Context, _ []string) error {
		events, err := api.ListEvents.Call(ctx, a.client, query)
		if err != nil {
			return err
		}
		return a.show(events, func() {
			table(a, "TIME NODE EVENT DETAIL", events, func(e api.Event) []string {
				return []string{e.Time.Local().Format(time.DateTime), cmp.Or(e.Node, "-"), e.Kind, e.Text}
			})
		})
	})
	cmd.Flags().IntVar(&query.Limit, "last", 200, "how many to show")
	return a.withJSON(cmd)
}
