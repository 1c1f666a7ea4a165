package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"time"

	"bastionctl/internal/api"
)

// Judge ends a script that has failed. A *testing.T is one.
type Judge interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Script types commands into a lab, shows them with their output, and checks them.
type Script struct {
	*Lab
	Judge
	Ctx context.Context
	Out io.Writer
}

// Patience bounds every command and wait. Emulated machines on a busy host are slow.
const Patience = 20 * time.Minute

// With plays a script in a lab of its own, for programs that are not tests.
func With(ctx context.Context, options Options, play func(Script)) error {
	if err := installTools(ctx, options.Out); err != nil {
		return err
	}
	lab, err := Start(ctx, options)
	if err != nil {
		return err
	}
	defer lab.Close()
	var judge verdict
	var playing sync.WaitGroup
	playing.Go(func() { play(Script{Lab: lab, Judge: &judge, Ctx: ctx, Out: options.Out}) })
	playing.Wait()
	if judge.err != nil && ctx.Err() == nil {
		fmt.Fprint(options.Out, lab.Logs())
	}
	return judge.err
}

type verdict struct{ err error }

func (*verdict) Helper() {}

func (v *verdict) Fatalf(format string, args ...any) {
	v.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}

// Must ends the script on an error.
func (s Script) Must(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// Check ends the script unless ok.
func (s Script) Check(ok bool, format string, args ...any) {
	s.Helper()
	if !ok {
		s.Fatalf("expected "+format, args...)
	}
}

// Begin starts a command. The function that it returns waits for its output and exit status.
func (s Script) Begin(on Shell, line string) func() (string, int) {
	s.Helper()
	fmt.Fprintf(s.Out, "%s %s\n", on.Prompt, line)
	ctx, cancel := context.WithTimeout(s.Ctx, Patience)
	var out bytes.Buffer
	cmd := on.Command(ctx, line)
	cmd.Stdout = io.MultiWriter(&out, s.Out)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		cancel()
		s.Fatalf("%s: %v", line, err)
	}
	return func() (string, int) {
		s.Helper()
		defer cancel()
		_ = cmd.Wait() // the status says it all
		s.Check(ctx.Err() == nil, "%q to end: %v", line, ctx.Err())
		return out.String(), cmd.ProcessState.ExitCode()
	}
}

// Exits runs a command that must end with status, and print each of want.
func (s Script) Exits(status int, on Shell, line string, want ...string) string {
	s.Helper()
	out, got := s.Begin(on, line)()
	s.Check(got == status, "%q to exit with %d, not %d:\n%s", line, status, got, out)
	for _, text := range want {
		s.Check(strings.Contains(out, text), "%q to print %q:\n%s", line, text, out)
	}
	return out
}

// Do runs a command that must succeed, and print each of want.
func (s Script) Do(on Shell, line string, want ...string) string {
	s.Helper()
	return s.Exits(0, on, line, want...)
}

// Quiet returns the script with nothing shown.
func (s Script) Quiet() Script {
	s.Out = io.Discard
	return s
}

// Eventually runs a command until it succeeds.
func (s Script) Eventually(on Shell, line string) {
	s.Helper()
	s.Must(poll(s.Ctx, Patience, func() error {
		_, err := on.Run(s.Ctx, line)
		return err
	}))
}

// Until waits for something that no command shows.
func (s Script) Until(what string, done func() bool) {
	s.Helper()
	s.Must(poll(s.Ctx, Patience, func() error {
		if !done() {
			return errors.New("expected " + what)
		}
		return nil
	}))
}

// Query returns what a command prints with --json.
func Query[T any](s Script, command string) (result T) {
	s.Helper()
	s.Must(json.Unmarshal([]byte(s.Quiet().Do(s.Admin, "bastionctl "+command+" --json")), &result))
	return result
}

// Node returns a node as `status` shows it.
func (s Script) Node(name string) api.Node {
	s.Helper()
	for _, n := range Query[api.Status](s, "status").Nodes {
		if n.Name == name {
			return n
		}
	}
	s.Fatalf("status does not show %s", name)
	return api.Node{}
}

// Await waits until each node is in a state.
func (s Script) Await(state string, names ...string) {
	s.Helper()
	for _, name := range names {
		s.Must(poll(s.Ctx, Patience, func() error {
			if n := s.Node(name); n.State != state {
				return fmt.Errorf("%s is %s (%s), not %s", name, n.State, n.Detail, state)
			}
			return nil
		}))
	}
}

// Events returns a node's events, oldest first, each as "kind: text".
func (s Script) Events(node string) (events []string) {
	s.Helper()
	for _, event := range Query[[]api.Event](s, "events --last 10000") {
		if event.Node == node {
			events = append(events, event.Kind+": "+event.Text)
		}
	}
	return events
}

// Count returns how many of the events begin with prefix.
func Count(events []string, prefix string) (n int) {
	for _, event := range events {
		if strings.HasPrefix(event, prefix) {
			n++
		}
	}
	return n
}
