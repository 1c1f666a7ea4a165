package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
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
	var warned nodeset.Groups[string] // identical nodes have identical warnings
	for _, n := range status.Nodes {
		if n.Order.Failure != "" && !n.Order.Cancelled {
			a.say("problem: %s: %s", n.Name, n.Order.Failure)
		}
		for _, warning := range n.Warnings {
			warned.Add(warning, n.Name)
		}
	}
	for warning, nodes := range warned.All() {
		a.say("warning: %s: %s", nodes, warning)
	}
	if len(status.Nodes) == 0 {
		a.say("No nodes yet: bastionctl node add NAME --mac MAC")
		return
	}
	table(a, "NODE STATE IMAGE FREE-GPUS USERS DETAIL", status.Nodes, func(n api.Node) []string {
		gpus := "-"
		if n.GPUs > 0 {
			gpus = fmt.Sprintf("%d/%d", n.FreeGPUs, n.GPUs)
		}
		return []string{n.Name, n.State, cmp.Or(n.Image, "-"), gpus, list(n.Users), detail(n)}
	})
	a.sayReady(status.Nodes)
}

func (a *app) sayReady(nodes []api.Node) {
	count := map[string]int{}
	for _, n := range nodes {
		count[n.State]++
	}
	text := fmt.Sprintf("%d of %d nodes ready", count[stateReady], len(nodes))
	if count[stateDrained] > 0 {
		text += fmt.Sprintf(", %d drained", count[stateDrained])
	}
	a.say("%s", text)
}

// detail shows a drain even while the node is in another state.
func detail(n api.Node) string {
	parts := []string{n.Detail, n.DrainReason}
	if n.Drained && n.State != stateDrained {
		parts[1] = strings.TrimSuffix("drained: "+n.DrainReason, ": ")
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

func (a *app) eventsCommand() *cobra.Command {
	var query api.EventQuery
	cmd := command("events", "Show what has happened", 0, func(ctx context.Context, _ []string) error {
		events, err := api.ListEvents.Call(ctx, a.client, query)
		if err != nil {
			return err
		}
		return a.show(events, func() { a.printEvents(events) })
	})
	cmd.Flags().IntVar(&query.Limit, "last", 200, "how many to show")
	return a.withJSON(cmd)
}

func (a *app) printEvents(events []api.Event) {
	table(a, "TIME NODE EVENT DETAIL", events, func(e api.Event) []string {
		return []string{e.Time.Local().Format(time.DateTime), cmp.Or(e.Node, "-"), e.Kind, e.Text}
	})
}
