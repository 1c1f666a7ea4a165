package cli

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodeset"
)

func (a *app) execCommand() *cobra.Command {
	var request api.Command
	cmd := command("exec NODES -- COMMAND...", "Run a command as root on nodes, all at once", 2, func(ctx context.Context, args []string) error {
		request.Nodes, request.Line = args[0], shellLine(args[1:])
		outcomes, err := api.RunCommand.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		if err := a.show(outcomes, func() { a.printFolded(outcomes) }); err != nil {
			return err
		}
		var failed []string
		for _, outcome := range outcomes {
			if outcome.Error != "" {
				failed = append(failed, outcome.Node)
			}
		}
		if failed != nil {
			return fmt.Errorf("it failed on %d of %d nodes: %s", len(failed), len(outcomes), nodeset.Fold(failed))
		}
		return nil
	})
	cmd.Long = cmd.Short + ".\nOne word is a line for the shell, as in 'df | tail -1'. Several are a program and its arguments."
	cmd.Flags().DurationVar(&request.Timeout, "timeout", time.Minute, "how long it may run before it is killed")
	return a.withJSON(cmd)
}

var plainWord = regexp.MustCompile(`^[\w./=:,+@%-]+$`)

func shellLine(words []string) string {
	if len(words) == 1 {
		return words[0]
	}
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// printFolded shows each distinct outcome once, under the nodes that had it.
// The output is indented, so that no node can print another's heading.
func (a *app) printFolded(outcomes []api.Outcome) {
	var alike nodeset.Groups[api.Outcome]
	for _, outcome := range outcomes {
		name := outcome.Node
		outcome.Node = ""
		alike.Add(outcome, name)
	}
	for outcome, nodes := range alike.All() {
		heading := nodes + ": " + strings.ReplaceAll(outcome.Error, "\n", " ")
		if outcome.Error == "" {
			heading += "ok"
		}
		a.say("%s", printable(heading))
		for _, stream := range []string{outcome.Stdout, outcome.Stderr} {
			for line := range strings.Lines(stream) {
				a.say("  %s", printable(strings.TrimRight(line, "\r\n")))
			}
		}
	}
}
