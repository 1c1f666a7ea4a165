package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/nodeset"
	"bastionctl/internal/sshproxy"
)

// maxOutput is kept of each stream of each node.
const maxOutput = 1 << 20

// runCommand runs a line as root on all the nodes at once.
func (d *daemon) runCommand(ctx context.Context, command api.Command) ([]api.Outcome, error) {
	if command.Line == "" || command.Timeout <= 0 {
		return nil, errors.New("give a command, and a time limit above zero")
	}
	nodes, err := d.cluster.Select(command.Nodes)
	if err != nil {
		return nil, err
	}
	// The line itself may hold a secret, and events last.
	d.cluster.Tell("exec", "ran a command on "+nodeset.Fold(views(nodes, func(n cluster.Status) string { return n.Name })))
	ctx, cancel := context.WithTimeoutCause(ctx, command.Timeout, fmt.Errorf("stopped after %s; allow more with --timeout", command.Timeout))
	defer cancel()
	outcomes := make([]api.Outcome, len(nodes))
	var running sync.WaitGroup
	for i, n := range nodes {
		running.Go(func() { outcomes[i] = d.runOn(ctx, n, command.Line) })
	}
	running.Wait()
	return outcomes, nil
}

// runOn tries even a node that is down: its agent may be what needs mending.
func (d *daemon) runOn(ctx context.Context, n cluster.Status, line string) api.Outcome {
	if n.HostKey == nil {
		return api.Outcome{Node: n.Name, Status: -1, Error: "it is " + string(n.State)}
	}
	stdout, stderr := head{limit: maxOutput}, head{limit: maxOutput}
	err := d.command(n, line, &stdout, &stderr).Run(ctx)
	outcome := api.Outcome{Node: n.Name, Stdout: string(stdout.kept), Stderr: string(stderr.kept), Status: -1}
	switch exit, exited := errors.AsType[*ssh.ExitError](err); {
	case err == nil:
		outcome.Status = 0
	case exited && exit.Signal() == "" && ctx.Err() == nil:
		outcome.Status, outcome.Error = exit.ExitStatus(), fmt.Sprint("exit status ", exit.ExitStatus())
	case errors.Is(err, sshproxy.ErrUnreachable):
		outcome.Error = sshproxy.ErrUnreachable.Error() // without its address, so that such nodes fold
	case ctx.Err() != nil && !errors.Is(err, sshproxy.ErrLeftRunning):
		outcome.Error = context.Cause(ctx).Error()
	case exited:
		outcome.Error = "killed by signal " + exit.Signal()
	default:
		outcome.Error = err.Error()
	}
	if stdout.cut || stderr.cut {
		outcome.Error = strings.TrimPrefix(outcome.Error+"; its output is cut off at 1 MiB, so send it to a file", "; ")
	}
	return outcome
}

func (d *daemon) command(n cluster.Status, line string, stdout, stderr io.Writer) sshproxy.Command {
	return sshproxy.Command{
		Authority: d.userCA, From: d.cfg.Network.Address.Addr(), To: n.SSH(), HostKey: n.HostKey,
		User: "root", Line: line, Stdout: stdout, Stderr: stderr,
	}
}

// head keeps the first bytes, and lets the command go on.
type head struct {
	limit int
	kept  []byte
	cut   bool
}

func (h *head) Write(p []byte) (int, error) {
	room := min(len(p), h.limit-len(h.kept))
	h.kept, h.cut = append(h.kept, p[:room]...), h.cut || room < len(p)
	return len(p), nil
}
