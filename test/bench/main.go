// Bench times bastionctl beside its peers, in one run. It needs root.
//
//	go run ./test/bench [NAME…] [--json]
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"bastionctl/test/lab/rig"
)

// A case has a lab of its own. It is run by its name, or by any part of that up to a slash.
var cases = []struct {
	name string
	lab  rig.Options
	run  func(rig.Script) []result
}{
	{"ssh", rig.Options{Light: 1}, benchSSH},
	{"netboot/dhcp", rig.Options{}, benchDHCP},
	{"netboot/tftp", rig.Options{}, benchTFTP},
	{"reimage/blank/8", rig.Options{Light: 8, Megabits: 50}, benchEight},
	{"reimage/blank/32", rig.Options{Light: 32, Megabits: 14}, benchThirtyTwo},
	{"reimage/blank/loss", rig.Options{Light: 8, Megabits: 50}, benchLoss},
	{"reimage/blank/racks", rig.Options{Light: 8, Megabits: 50, Far: []string{"gpu05", "gpu06", "gpu07", "gpu08"}}, benchSwitches},
	{"reimage/blank/mixed", rig.Options{Light: 8, Megabits: 50, Far: []string{"gpu02", "gpu04", "gpu06", "gpu08"}}, benchSwitches},
	{"reimage/update", rig.Options{Light: 1}, benchUpdate},
	{"reimage/import", rig.Options{Light: 1}, benchImport},
	{"reimage/outage", rig.Options{VMs: 1, NoNFS: true}, benchOutage},
}

// result compares two costs. Its ratio is how many times less ours is.
type result struct {
	Name   string  `json:"name"`
	Unit   string  `json:"unit"`
	Ours   float64 `json:"ours"`
	Peer   float64 `json:"peer"`
	Ratio  float64 `json:"ratio"`
	Target float64 `json:"target"`
	Met    bool    `json:"met"`
}

func compare(name, unit string, ours, peer, target float64) result {
	return result{name, unit, ours, peer, peer / ours, target, peer/ours >= target}
}

// medians runs the contestants in turn, so that a busy moment hurts all alike.
func medians(rounds int, contestants ...func() float64) []float64 {
	times := make([][]float64, len(contestants))
	for range rounds {
		for i, contestant := range contestants {
			times[i] = append(times[i], contestant())
		}
	}
	var middles []float64
	for _, all := range times {
		slices.Sort(all)
		middles = append(middles, all[len(all)/2])
	}
	return middles
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string) error {
	names := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "--json" })
	asJSON := len(names) < len(args)
	var known []string
	for _, c := range cases {
		known = append(known, c.name)
	}
	for _, name := range names {
		if !slices.ContainsFunc(known, func(full string) bool { return selects(name, full) }) {
			return fmt.Errorf("there is no benchmark %q: there are %v", name, known)
		}
	}
	var results []result
	for _, c := range cases {
		if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return selects(name, c.name) }) {
			continue
		}
		fmt.Fprintln(os.Stderr, "Running", c.name)
		c.lab.Out = os.Stderr
		if err := rig.With(ctx, c.lab, func(s rig.Script) { results = append(results, c.run(s.Quiet())...) }); err != nil {
			return err
		}
	}
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(results)
	}
	return printTable(os.Stdout, results)
}

func selects(name, full string) bool { return strings.HasPrefix(full+"/", name+"/") }

func printTable(out io.Writer, results []result) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "NAME\tOURS\tPEER\tRATIO\tTARGET\tMET")
	for _, r := range results {
		fmt.Fprintf(w, "%s\t%.4g %s\t%.4g %s\t%.2f\t%.2f\t%v\n", r.Name, r.Ours, r.Unit, r.Peer, r.Unit, r.Ratio, r.Target, r.Met)
	}
	return w.Flush()
}

// timed returns a contestant that runs a command line. The shell times it, so
// that entering the lab's machine does not count.
func timed(s rig.Script, on rig.Shell, line string) func() float64 {
	return func() float64 {
		return number(s, on, "set -o pipefail; TIMEFORMAT=%R; time { "+line+"; } >/dev/null")
	}
}

// number returns what a command line prints.
func number(s rig.Script, on rig.Shell, line string) (n float64) {
	_, err := fmt.Sscan(s.Do(on, line), &n)
	s.Must(err)
	return n
}
