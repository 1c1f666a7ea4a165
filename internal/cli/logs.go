package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/pxe"
)

func (a *app) nodeLogsCommand() *cobra.Command {
	var query api.EventQuery
	cmd := command("logs NODE", "Show a node's boots step by step, its journal's warnings, and why it stalls or failed", 1, func(ctx context.Context, args []string) error {
		query.Node = args[0]
		logs, err := api.NodeLogs.Call(ctx, a.client, query)
		if err != nil {
			return err
		}
		return a.show(logs, func() { a.printLogs(logs) })
	})
	cmd.Flags().IntVar(&query.Limit, "last", 60, "how many events to show")
	return a.withJSON(cmd)
}

func (a *app) printLogs(logs api.Logs) {
	var boot bootTimer
	table(a, "TIME BOOT EVENT DETAIL", logs.Events, func(e api.Event) []string {
		return []string{e.Time.Local().Format(time.DateTime), boot.at(e), e.Kind, e.Text}
	})
	fmt.Fprint(a.out, "\n", printable(logs.Journal))
	if logs.JournalError != "" {
		a.say("Its journal cannot be read: %s.", printable(logs.JournalError))
	}
	if logs.Cause != "" {
		a.say("\nLikely cause: %s.", logs.Cause)
	}
	if logs.Failure != "" {
		a.say("\nIts last %s.", logs.Failure)
	}
}

// bootTimer tells how far into its boot each of a node's events came.
type bootTimer struct {
	started time.Time
	reached int // in bootSteps
}

// bootSteps come in this order, though any may be missing. The loader asks for an address again.
var bootSteps = []string{"offer", "kernel", "booted"}

func (b *bootTimer) at(e api.Event) string {
	step := slices.Index(bootSteps, e.Kind)
	again := step == b.reached && !strings.HasSuffix(e.Text, pxe.IPXE)
	if e.Kind == "ordered" {
		b.started = time.Time{}
	}
	if step >= 0 && (b.started.IsZero() || step < b.reached || again) {
		b.started, b.reached = e.Time, step
		return "start"
	}
	if b.reached = max(b.reached, step); b.started.IsZero() {
		return "-"
	}
	elapsed := fmt.Sprintf("+%.1fs", e.Time.Sub(b.started).Seconds())
	if e.Kind == "ready" || e.Kind == "down" {
		b.started = time.Time{}
	}
	return elapsed
}
