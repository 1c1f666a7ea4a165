package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
)

func (a *app) nodeDiscoverCommand() *cobra.Command {
	var names, image string
	var yes, inspect bool
	cmd := command("discover [--name NAMES | --inventory] [MAC...]", "List unknown machines that asked for an address, or name or inspect those that tried to boot", 0,
		func(ctx context.Context, macs []string) error {
			strangers, err := api.ListStrangers.Call(ctx, a.client, api.None{})
			switch {
			case err != nil:
				return err
			case names != "":
				return a.nameStrangers(ctx, names, macs, strangers, yes)
			case inspect:
				return a.inspectStrangers(ctx, api.Inspection{MACs: macs, Image: image}, strangers, yes)
			case len(macs) > 0:
				return errors.New("MACs choose the machines to name or inspect, so add --name or --inventory")
			}
			return a.show(strangers, func() { a.printStrangers(strangers) })
		})
	cmd.Flags().StringVar(&names, "name", "", "such as gpu[05-08], given in the order in which the machines first asked, or in that of the MACs")
	cmd.Flags().BoolVar(&inspect, "inventory", false, "have them boot once into RAM, list their parts and switch off; no disk is written")
	cmd.Flags().StringVar(&image, "image", "", "whose kernel takes the inventory (default: the only one)")
	cmd.MarkFlagsMutuallyExclusive("name", "inventory")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return a.withJSON(cmd)
}

func (a *app) printStrangers(strangers []api.Stranger) {
	if len(strangers) == 0 {
		a.say("No unknown machine has asked for an address. Switch one on, with network boot first.")
		return
	}
	table(a, "MAC FIRMWARE FIRST-SEEN LAST-SEEN LEASE HOST-NAME CLIENT PORT", strangers, func(s api.Stranger) []string {
		lease := "-"
		if s.IP.IsValid() {
			lease = s.IP.String()
		}
		return []string{s.MAC, cmp.Or(s.Firmware, "-"), s.First.Local().Format(time.DateTime), s.Last.Local().Format(time.DateTime),
			lease, cmp.Or(s.HostName, "-"), cmp.Or(s.Class, "-"), cmp.Or(s.Port, "-")}
	})
	a.printInventories(strangers)
	if n := len(triedToBoot(strangers)); n > 0 {
		a.say("%d tried to boot. To name them in this order: bastionctl node discover --name NAMES, such as 'gpu[05-08]'", n)
	}
}

func (a *app) printInventories(strangers []api.Stranger) {
	for _, s := range strangers {
		if len(s.Parts) > 0 {
			a.say("%s:", s.MAC)
		}
		for _, part := range s.Parts {
			a.say("  %-8s %s", part.Kind, part.Text)
		}
	}
}

// inventoryTime allows for the slowest firmware.
const inventoryTime = 25 * time.Minute

func (a *app) inspectStrangers(ctx context.Context, request api.Inspection, strangers []api.Stranger, yes bool) error {
	if len(request.MACs) == 0 {
		if request.MACs = triedToBoot(strangers); request.MACs == nil {
			return errors.New("no unknown machine has tried to boot")
		}
	}
	if !yes {
		if err := a.ask(ctx, printable(list(request.MACs))+" will list their parts and switch off, if they boot from the network in the next 25 minutes. Go on?"); err != nil {
			return err
		}
	}
	macs, err := api.InspectStrangers.Call(ctx, a.client, request)
	if err != nil {
		return err
	}
	fmt.Fprintln(a.err, "Sent a wake-up call. Restart any machine that is on.")
	return a.awaitInventories(ctx, macs)
}

// awaitInventories shows each as it comes. One answers for all the cards of its machine.
func (a *app) awaitInventories(ctx context.Context, silent []string) (err error) {
	taken := []api.Stranger{}
	for deadline := time.Now().Add(inventoryTime); len(silent) > 0 && err == nil; time.Sleep(time.Second) {
		var strangers []api.Stranger
		if strangers, err = api.ListStrangers.Call(ctx, a.client, api.None{}); time.Now().After(deadline) || ctx.Err() != nil {
			err = fmt.Errorf("no inventory has come from %s", list(silent))
		}
		for _, s := range strangers {
			if len(s.Parts) == 0 || !slices.Contains(silent, s.MAC) {
				continue
			}
			if taken = append(taken, s); !a.json {
				a.printInventories([]api.Stranger{s})
			}
			silent = slices.DeleteFunc(silent, func(mac string) bool {
				return mac == s.MAC || slices.ContainsFunc(s.Parts, func(p api.Part) bool { return strings.HasPrefix(p.Text, mac) })
			})
		}
	}
	return errors.Join(err, a.show(taken, func() {}))
}

func triedToBoot(strangers []api.Stranger) (macs []string) {
	for _, s := range strangers {
		if s.Firmware != "" {
			macs = append(macs, s.MAC)
		}
	}
	return macs
}

func (a *app) nameStrangers(ctx context.Context, pattern string, macs []string, strangers []api.Stranger, yes bool) error {
	names, err := nodeset.Expand(pattern)
	if err != nil {
		return err
	}
	if len(macs) == 0 {
		macs = triedToBoot(strangers)
	}
	if len(names) != len(macs) {
		return fmt.Errorf("%s is %d names for %d machines: see `bastionctl node discover`, and add the MACs of those that you mean", pattern, len(names), len(macs))
	}
	var request api.NewNodes
	for i, name := range names {
		request.Nodes = append(request.Nodes, api.NewNode{Name: name, MACs: macs[i : i+1]})
	}
	if !yes {
		for _, n := range request.Nodes {
			fmt.Fprintf(a.err, "%s becomes %s.\n", printable(n.MACs[0]), printable(n.Name))
		}
		if err := a.ask(ctx, "None is touched until you reimage it. Go on?"); err != nil {
			return err
		}
	}
	added, err := api.AddNodes.Call(ctx, a.client, request)
	if err != nil {
		return err
	}
	return a.show(added, func() { a.printAdded(added, false) })
}

func (a *app) nodeReplaceCommand() *cobra.Command {
	var request api.Replacement
	cmd := command("replace NODE --mac MAC", "Give a node a new board or network card; it keeps its name, address, tags and disk", 1, func(ctx context.Context, args []string) error {
		request.Node = args[0]
		n, err := api.ReplaceNode.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		return a.show(n, func() {
			a.say("%s is now %s, at %s. If its disk is new too: bastionctl reimage %[1]s --new-key", n.Name, list(n.MACs), n.IP)
		})
	})
	cmd.Flags().StringSliceVar(&request.MACs, "mac", nil, "of the new card that faces the bastion")
	require(cmd, "mac")
	return a.withJSON(cmd)
}
