package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
)

func (a *app) imageDiffCommand() *cobra.Command {
	var allFiles bool
	cmd := command("diff NODE|IMAGE [IMAGE]", "Compare a node with its image, or two images, by packages and files", 1, func(ctx context.Context, args []string) error {
		request := api.Comparison{Node: args[0]}
		if len(args) == 2 {
			request = api.Comparison{Before: args[0], After: args[1]}
		}
		difference, err := api.DiffImages.Call(ctx, a.client, request)
		if err != nil {
			return err
		}
		return a.show(difference, func() { a.printDifference(difference, allFiles) })
	})
	cmd.Flags().BoolVar(&allFiles, "all", false, "also list what is inside a directory that was added or removed")
	return a.withJSON(cmd)
}

func (a *app) printDifference(d api.Difference, allFiles bool) {
	if len(d.Packages) > 0 {
		table(a, "PACKAGE BEFORE AFTER", d.Packages, func(p api.PackageChange) []string {
			return []string{word(p.Name), cmp.Or(word(p.Before), "-"), cmp.Or(word(p.After), "-")}
		})
		a.say("")
	}
	for i := 0; i < len(d.Files); i++ {
		file := d.Files[i]
		notes, inside := file.What, 0
		for ; !allFiles && file.Change != "changed" && i+1 < len(d.Files) && strings.HasPrefix(d.Files[i+1].Path, file.Path+"/"); i++ {
			inside++
		}
		if inside > 0 {
			notes = []string{strconv.Itoa(inside) + " inside"}
		}
		line := map[string]string{"added": "+", "removed": "-", "changed": "~"}[file.Change] + " " + word(file.Path)
		if notes != nil {
			line += " (" + printable(strings.Join(notes, ", ")) + ")"
		}
		a.say("%s", line)
	}
	a.say("Packages that differ: %d. Files: %d.", len(d.Packages), len(d.Files))
}

// word keeps a name from an image on one line, and in one column.
func word(text string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(printable(text))
}
