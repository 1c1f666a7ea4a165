package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/node/watchdog"
	"bastionctl/internal/wire"
	"bastionctl/nfs"
)

// An image on trial has three judges, each for when the one before cannot act:
// the agent, a guard that init leaves running, and the hardware's watchdog. All
// that any of them does is restart the node. Init then finds the trial over.

// guardDelay gives the agent, which knows more, time to act first.
const guardDelay = 30 * time.Second

// diagnosis is how the trial that is under way stands.
type diagnosis struct {
	Order   int           `json:"order"`
	Since   time.Duration `json:"since"`            // the uptime from which its time counts
	Reason  string        `json:"reason"`           // for its failure, if the node restarted now
	Unheard time.Time     `json:"unheard,omitzero"` // since when nothing on the network has answered
}

func readDiagnosis(order wire.Order) (d diagnosis) {
	if readJSON(diagnosisPath, &d) != nil || d.Order != order.Number {
		return diagnosis{Order: order.Number, Since: uptime(), Reason: "its kernel did not start, or found no disk"}
	}
	return d
}

func (d diagnosis) save() error { return writeJSON(diagnosisPath, d) }

func (d diagnosis) age() time.Duration { return uptime() - d.Since }

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only on a bad clock
	return time.Duration(now.Nano())
}

const restartedEarly = "the node restarted before it was ready (a panic, a hang or a power cut)"

// trialProblems are those that only an image on trial is held to.
func (a *agent) trialProblems(workingGPUs int) (err error) {
	if a.wanted.Revision == 0 {
		err = errors.New("it has no link to the bastion")
	}
	if workingGPUs < a.state.GPUs && !a.state.Trial.FewerGPUs {
		err = errors.Join(err, fmt.Errorf("%d of its %d GPUs work (if that is meant, reimage with --fewer-gpus)", workingGPUs, a.state.GPUs))
	}
	return err
}

// judge ends a trial that has had its time, and reports whether the node is restarting.
func (a *agent) judge(ctx context.Context, problems error) (restarting bool, err error) {
	order := a.state.Trial
	old := readDiagnosis(order)
	d, limit := old, order.TrialTime()
	if d.age() < limit {
		if d.Reason = restartedEarly + ", when " + oneLine(problems); d != old {
			return false, d.save()
		}
		return false, nil
	}
	verdict := fmt.Sprintf("it was not ready within %s: %s", limit, oneLine(problems))
	absent, unheard := a.lookAround(ctx)
	if !absent && a.state.Good.Number == 0 {
		// With nothing to go back to, it stays up for the admin to look at.
		a.link.update(func(r *wire.Report) { r.Failure = wire.Failure{Order: order.Number, Reason: verdict} })
	}
	if absent || a.state.Good.Number == 0 {
		d.Since = uptime()
		return false, d.save()
	}
	if d.Reason = verdict; unheard {
		d.Unheard = time.Now().Add(-limit)
	}
	return true, errors.Join(d.save(), restart(ctx, "reboot"))
}

// lookAround tells a daemon or a file server that is absent, which is no fault
// of the image, from a node that has no network.
func (a *agent) lookAround(ctx context.Context) (absent, unheard bool) {
	const nfsPort = 2049
	daemon, files := answers(ctx, a.state.Params.Bastion, wire.Port), answers(ctx, a.state.Params.Bastion, nfsPort)
	if !daemon && !files {
		return false, true
	}
	return !daemon && a.wanted.Revision == 0 || !files && slices.ContainsFunc(a.settings.Mounts, isUnmounted), false
}

func isUnmounted(m nfs.Mount) bool {
	mounted, _ := m.Mounted() // if that cannot be told, it cannot be mounted either
	return !mounted
}

func answers(ctx context.Context, host netip.Addr, port uint16) bool {
	conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, "tcp", netip.AddrPortFrom(host, port).String())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// RunGuard watches over a trial until it is passed, whatever the image's systemd does.
func RunGuard(ctx context.Context, log *slog.Logger) error {
	dog, err := watchdog.Start()
	if err != nil {
		log.Warn("a hung kernel will stay hung", "error", err)
	}
	for order := (wire.Order{}); ctx.Err() == nil; sleep(ctx, watchdog.FeedEvery) {
		var s state
		if err := readJSON(statePath, &s); err != nil {
			continue // and if the disk stays away, the watchdog bites
		}
		if order = cmp.Or(order, s.Trial); s.Trial != order || order.Number == 0 {
			return dog.Stop()
		}
		d := readDiagnosis(order)
		if dog.Feed(); d.age() > order.TrialTime()+guardDelay {
			d.Reason = fmt.Sprintf("it hung, and was not ready within %s", order.TrialTime())
			log.Error("restarting", "reason", d.Reason, "error", d.save())
			return Reset()
		}
	}
	return dog.Leave() // the system is shutting down, which can hang too
}

// Reset restarts the machine through its firmware, with no shutdown.
func Reset() error {
	synced := make(chan struct{})
	go func() { unix.Sync(); close(synced) }()
	select {
	case <-synced:
	case <-time.After(20 * time.Second): // the disk or a file server may be what hangs
	}
	return os.NewSyscallError("reboot", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}
