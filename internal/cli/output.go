package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// show prints data as JSON if that was asked for, and else calls text.
func (a *app) show(data any, text func()) error {
	if !a.json {
		text()
		return nil
	}
	out := json.NewEncoder(a.out)
	out.SetIndent("", "  ")
	return out.Encode(data)
}

func (a *app) say(format string, args ...any) { fmt.Fprintf(a.out, format+"\n", args...) }

// list is a table's cell.
func list(items []string) string { return cmp.Or(strings.Join(items, ","), "-") }

// printable escapes whatever in a node's or a user's text could steer a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func table[T any](a *app, header string, items []T, row func(T) []string) {
	var text bytes.Buffer
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		fmt.Fprintln(w, strings.Join(row(item), "\t"))
	}
	w.Flush()
	for line := range strings.Lines(text.String()) {
		a.say("%s", strings.TrimRight(line, " \n"))
	}
}

// terminal returns a stream's size, if it is a terminal.
func terminal(stream any) (width, height int, ok bool) {
	f, isFile := stream.(*os.File)
	if !isFile {
		return 0, 0, false
	}
	width, height, err := term.GetSize(int(f.Fd()))
	return width, height, err == nil
}

// ask returns nil only if the answer is yes.
func (a *app) ask(ctx context.Context, question string) error {
	if _, _, ok := terminal(a.in); !ok {
		return errors.New("nothing was changed: there is no terminal to ask on, so add --yes")
	}
	fmt.Fprintf(a.err, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}
