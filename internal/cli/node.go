package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
)

func (a *app) nodeAddCommand() *cobra.Command {
	var request api.NewNode
	cmd := command("add NAME --mac MAC [--ip IP]", "Make a machine known; it is not touched until you reimage it", 1, func(ctx context.Context, args []string) error {
		request.Name = args[0]
		added, err := api.AddNodes.Call(ctx, a.client, api.NewNodes{Nodes: []api.NewNode{request}})
		if err != nil {
			return err
		}
		return a.show(added[0], func() { a.say("%s has the address %s.", added[0].Name, added[0].IP) })
	})
	cmd.Flags().StringSliceVar(&request.MACs, "mac", nil, "of the network card that faces the bastion; several if either may")
	cmd.Flags().StringVar(&request.IP, "ip", "", "its fixed address (default: the first free one)")
	require(cmd, "mac")
	return a.withJSON(cmd)
}

func (a *app) nodeListCommand() *cobra.Command {
	return a.withJSON(command("list", "List the nodes", 0, func(ctx context.Context, _ []string) error {
		status, err := api.GetStatus.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		return a.show(status.Nodes, func() {
			table(a, "NODE MAC IP STATE IMAGE TAGS", status.Nodes, func(n api.Node) []string {
				return []string{n.Name, strings.Join(n.MACs, ","), n.IP.String(), n.State, cmp.Or(n.Image, "-"), list(n.Tags)}
			})
		})
	}))
}

func (a *app) nodeTagCommand(verb, short string, tagged bool) *cobra.Command {
	return a.withJSON(command(verb+" NODES TAG...", short, 2, func(ctx context.Context, args []string) error {
		nodes, err := api.TagNodes.Call(ctx, a.client, api.Tagging{Nodes: args[0], Tagged: tagged, Tags: args[1:]})
		if err != nil {
			return err
		}
		return a.show(nodes, func() {
			table(a, "NODE TAGS", nodes, func(n api.Node) []string { return []string{n.Name, list(n.Tags)} })
		})
	}))
}

func (a *app) nodeDrainCommand() *cobra.Command {
	var reason string
	cmd := command("drain NODES [--reason TEXT]", "Send nobody new to nodes; those with work there still get in", 1, func(ctx context.Context, args []string) error {
		nodes, err := api.DrainNodes.Call(ctx, a.client, api.Drain{Nodes: args[0], Drained: true, Reason: reason})
		if err != nil {
			return err
		}
		return a.show(nodes, func() {
			for _, n := range nodes {
				a.say("%s takes nobody new. Still working there: %s.", n.Name, cmp.Or(strings.Join(n.Users, ", "), "nobody"))
			}
		})
	})
	cmd.Flags().StringVar(&reason, "reason", "", "shown in status, and to users who are turned away")
	return a.withJSON(cmd)
}

func (a *app) nodeResumeCommand() *cobra.Command {
	return a.withJSON(command("resume NODES", "Let drained nodes take logins again", 1, func(ctx context.Context, args []string) error {
		nodes, err := api.DrainNodes.Call(ctx, a.client, api.Drain{Nodes: args[0]})
		if err != nil {
			return err
		}
		return a.show(nodes, func() {
			for _, n := range nodes {
				a.say("%s is %s.", n.Name, n.State)
			}
		})
	}))
}

func (a *app) nodeRemoveCommand() *cobra.Command {
	var yes bool
	cmd := command("remove NODES", "Forget nodes; their disks stay as they are", 1, func(ctx context.Context, args []string) error {
		if !yes {
			if err := a.ask(ctx, "This takes /home from "+args[0]+" and ends logins to it. Go on?"); err != nil {
				return err
			}
		}
		removed, err := api.RemoveNodes.Call(ctx, a.client, api.Selection{Nodes: args[0]})
		if err != nil {
			return err
		}
		return a.show(removed, func() {
			a.say("Removed %s.", strings.Join(removed, ", "))
		})
	})
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return a.withJSON(cmd)
}
