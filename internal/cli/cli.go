// Package cli is what people type.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/node/initrd"
)

// app is what all commands share.
type app struct {
	client   *api.Client
	in       io.Reader
	out, err io.Writer
	json     bool
}

// Main runs the program and returns its exit status.
func Main() int {
	var err error
	if initrd.IsInit() {
		err = initrd.Main()
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		a := &app{client: api.NewClient(api.Socket), in: os.Stdin, out: os.Stdout, err: os.Stderr}
		err = a.root().ExecuteContext(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bastionctl:", err)
		return 1
	}
	return 0
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("bastionctl", "Run a GPU cluster from its bastion",
		a.doctorCommand(), a.initCommand(), a.installCommand(), a.confirmCommand(), a.statusCommand(), a.eventsCommand(),
		group("image", "Make, compare and remove the systems that nodes run", a.imageBuildCommand(), a.imageImportCommand(), a.imageCaptureCommand(),
			a.imageListCommand(), a.imageShowCommand(), a.imageDiffCommand(), a.imageRemoveCommand()),
		group("node", "Find, add, list, tag, drain and remove compute servers",
			a.nodeAddCommand(), a.nodeDiscoverCommand(), a.nodeImportCommand(), a.nodeExportCommand(), a.nodeAdoptCommand(),
			a.nodeListCommand(), a.nodeLogsCommand(), a.nodeRescueCommand(),
			a.nodeTagCommand("tag", "Give nodes tags, for USER+TAG and @TAG", true), a.nodeTagCommand("untag", "Take tags from nodes", false),
			a.nodeDrainCommand(), a.nodeResumeCommand(), a.nodeReplaceCommand(), a.nodeRemoveCommand()),
		a.reimageCommand(), group("rollout", "Watch or cancel reimages that are under way", a.rolloutWatchCommand(), a.rolloutCancelCommand()),
		a.execCommand(),
		group("user", "Add, import, list and disable the people who may log in",
			a.userAddCommand(), a.userImportCommand(), a.userListCommand(), a.userDisableCommand(), a.userEnableCommand()),
		group("firewall", "Look at the firewall", a.firewallShowCommand()),
		a.serveCommand(), a.uninstallCommand(),
	)
	root.AddCommand(a.internalCommands()...)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
	})
	return root
}

// group fails on a word that it does not know, where cobra would print help and succeed.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command %q: did you mean `%s %s`?", args[0], cmd.CommandPath(), near[0])
		}
		return fmt.Errorf("unknown command %q: see `%s --help`", args[0], cmd.CommandPath())
	}}
	cmd.Args = cobra.ArbitraryArgs
	cmd.AddCommand(commands...)
	return cmd
}

// command makes a command that takes n arguments, or more if its use ends one with "..." or has one in brackets.
func command(use, short string, n int, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < n || len(args) > n+len(optional.FindAllString(use, -1)) && !strings.Contains(use, "...") {
				return errors.New("usage: " + cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) },
	}
}

var optional = regexp.MustCompile(`\[[A-Z]+\]`)

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(flag))
	}
}
