package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bastionctl/internal/api"
	"bastionctl/internal/nodefile"
)

func (a *app) nodeImportCommand() *cobra.Command {
	var request api.NewNodes
	cmd := command("import FILE... [--dry-run]", "Add the machines of a spreadsheet, a dnsmasq or dhcpd configuration, or ethers with hosts", 1,
		func(ctx context.Context, names []string) error {
			listing, err := a.readListing(names)
			for _, note := range listing.Notes {
				fmt.Fprintln(a.err, printable(note))
			}
			if err != nil {
				return errors.New(printable(err.Error()))
			}
			request.Others = listing.Others
			for _, e := range listing.Entries {
				request.Nodes = append(request.Nodes, api.NewNode(e))
			}
			added, err := api.AddNodes.Call(ctx, a.client, request)
			if _, refused := errors.AsType[*api.Error](err); refused {
				return fmt.Errorf("nothing was imported:\n%w", err)
			} else if err != nil {
				return err
			}
			return a.show(added, func() { a.printAdded(added, request.DryRun) })
		})
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only show what it would do")
	return a.withJSON(cmd)
}

func (a *app) readListing(names []string) (nodefile.Listing, error) {
	var files []nodefile.File
	for _, name := range names {
		data, err := a.readFile(name, nodefile.MaxSize+1)
		if err != nil {
			return nodefile.Listing{}, err
		}
		files = append(files, nodefile.File{Name: name, Data: data})
	}
	return nodefile.Read(files...)
}

// readFile returns the start of a file, or of standard input for "-".
func (a *app) readFile(name string, limit int64) ([]byte, error) {
	in := a.in
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	return io.ReadAll(io.LimitReader(in, limit))
}

func (a *app) printAdded(added []api.AddedNode, dryRun bool) {
	count := map[string]int{}
	table(a, "NODE MAC IP TAGS EFFECT", added, func(n api.AddedNode) []string {
		count[n.Effect]++
		return []string{n.Name, strings.Join(n.MACs, ","), n.IP.String(), list(n.Tags), n.Effect}
	})
	summary := fmt.Sprintf("%d added, %d extended, %d unchanged.", count["added"], count["extended"], count["unchanged"])
	if dryRun {
		summary = "Nothing was changed. There would be " + summary
	}
	a.say("%s", summary)
}

func (a *app) nodeExportCommand() *cobra.Command {
	return a.withJSON(command("export", "Print the nodes as CSV, which import takes", 0, func(ctx context.Context, _ []string) error {
		status, err := api.GetStatus.Call(ctx, a.client, api.None{})
		if err != nil {
			return err
		}
		var entries []nodefile.Entry
		nodes := []api.NewNode{}
		for _, n := range status.Nodes {
			e := nodefile.Entry{Name: n.Name, MACs: n.MACs, IP: n.IP.String(), Tags: n.Tags}
			entries, nodes = append(entries, e), append(nodes, api.NewNode(e))
		}
		showErr := a.show(nodes, func() { err = nodefile.Write(a.out, entries) })
		return errors.Join(err, showErr)
	}))
}
