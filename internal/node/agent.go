package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"bastionctl/internal/durable"
	"bastionctl/internal/gpu"
	"bastionctl/internal/run"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

const (
	// startTime is how long a node's problems count as part of starting.
	startTime = 3 * time.Minute

	checkStarting = 250 * time.Millisecond
	checkRunning  = 2 * time.Second
)

// agent is used by one goroutine.
type agent struct {
	*data
	link    *link
	log     *slog.Logger
	sshd    sshd
	gpus    *gpu.Watcher
	started time.Time

	wanted   wire.Wanted
	applied  applied
	warnings []string // from this boot
	proven   bool
	download *download
}

// RunAgent keeps the node as the bastion wants it, until ctx ends.
func RunAgent(ctx context.Context, log *slog.Logger) error {
	d, err := loadData()
	if err != nil {
		return err
	}
	if d.self, err = wire.OwnBinary(); err != nil {
		return err
	}
	l, err := startLink(ctx, d, wire.Starting, log)
	if err != nil {
		return err
	}
	a := &agent{data: d, link: l, log: log, sshd: sshd{data: d}, gpus: gpu.Watch(ctx), started: time.Now()}
	a.wanted.Settings = d.settings
	a.warn(Arm(d.state.Params.MAC))
	a.warn(a.sshd.reconfigure(ctx))
	err = a.run(ctx)
	a.download.stop()
	l.update(func(r *wire.Report) { r.Stage = wire.Restarting })
	l.close()
	if upgrade, ok := errors.AsType[*Upgrade](err); ok {
		return upgrade.Exec(systemd.AgentBinary)
	}
	_ = Arm(d.state.Params.MAC) // a failure was reported at the start
	return err
}

// Exec saves the new binary at path and becomes it.
func (u *Upgrade) Exec(path string) error {
	if err := durable.WriteFile(path, u.Binary, 0o755); err != nil {
		return err
	}
	return syscall.Exec(path, os.Args, os.Environ())
}

func (a *agent) run(ctx context.Context) error {
	for {
		a.check(ctx)
		if restarting, err := a.followOrder(ctx); err != nil {
			a.log.Error("carrying out the order", "error", err)
		} else if restarting {
			<-ctx.Done()
		}
		pause := checkRunning
		if !a.proven && time.Since(a.started) < startTime {
			pause = checkStarting
		}
		select {
		case <-ctx.Done():
			return nil
		case upgrade := <-a.link.upgrade:
			return upgrade
		case a.wanted = <-a.link.wanted:
		case <-time.After(pause):
		}
	}
}

// check mends what it can, and reports whether the node can take logins.
func (a *agent) check(ctx context.Context) {
	running := listProcesses()
	working := running.working(a.wanted.Settings.People)
	err := errors.Join(a.followSettings(working), a.evictStragglers(running), checkMounts(ctx, a.settings.Mounts), a.sshd.check(ctx))
	if err == nil && !a.proven {
		err = a.prove()
	}
	working = slices.DeleteFunc(working, a.isImageAccount)
	warnings := slices.Concat(a.warnings, a.applied.conflicts)
	gpus, gpuErr := a.gpus.Latest()
	if gpuErr != nil {
		warnings = append(warnings, "no GPU counts as free: "+gpuErr.Error())
	}
	a.link.update(func(r *wire.Report) {
		r.Problems, r.Warnings, r.Proven = nil, warnings, a.proven
		r.Revision, r.Users, r.Missing = a.applied.revision, working, a.applied.missing
		r.GPUs, r.CPUs, r.Load = gpus, runtime.NumCPU(), loadAverage()
		if err != nil {
			r.Problems = strings.Split(err.Error(), "\n")
		}
		if a.proven || time.Since(a.started) > startTime {
			r.Stage = wire.Running
		}
	})
}

// prove makes the running image the one that the node starts from now on.
func (a *agent) prove() error {
	if a.state.Running == a.state.Trial {
		if err := a.change((*state).prove); err != nil {
			return err
		}
		a.warn(a.tidy(a.wanted.Order))
	}
	linux, err := a.linux(a.state.Good, wire.FromDisk)
	if err == nil {
		err = EFI.Select(linux)
	}
	a.warn(err)
	a.warn(holdReserve())
	a.proven = true
	debug.FreeOSMemory() // the boot files were in memory, which is the users' now
	return nil
}

func (a *agent) warn(err error) {
	if err != nil {
		a.warnings = append(a.warnings, err.Error())
	}
}

// followOrder fetches the ordered image while the node works, and restarts
// into it once the bastion has stopped sending logins.
func (a *agent) followOrder(ctx context.Context) (restarting bool, err error) {
	order := a.wanted.Order
	if a.download != nil && a.download.order != order {
		a.download.stop()
		a.download = nil
	}
	// A staged order that is not running was interrupted short of the restart.
	if interrupted := order.Number != 0 && order == a.state.Trial && order != a.state.Running; !interrupted && !a.state.isNew(order) {
		return false, nil
	}
	if err := a.state.checkDisk(order); err != nil {
		return false, giveUp(a.data, a.link, order, err)
	}
	if a.download == nil {
		a.warn(a.tidy(order))
		a.download = startDownload(ctx, a.link, order)
	}
	switch done, err := a.download.result(); {
	case err != nil:
		return false, giveUp(a.data, a.link, order, err)
	case done && a.wanted.Restart:
		return true, a.restartInto(ctx, order)
	default:
		return false, nil
	}
}

func (a *agent) restartInto(ctx context.Context, order wire.Order) error {
	how := "kexec"
	if err := a.loadKexec(order); err != nil {
		a.log.Warn("restarting through the firmware instead", "error", err)
		how = "reboot"
	}
	if err := a.change(func(s *state) {
		s.stage(order)
		s.TrialStarted = how == "kexec" // after a reboot it is init that starts the trial
	}); err != nil {
		return errors.Join(err, giveUp(a.data, a.link, order, err))
	}
	return run.Quietly(context.WithoutCancel(ctx), "systemctl", "--no-block", "start", how+".target", "--job-mode=replace-irreversibly")
}
