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

	"bastionctl/internal/clock"
	"bastionctl/internal/durable"
	"bastionctl/internal/gpu"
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

	secureBoot bool

	wanted   wire.Wanted
	applied  applied
	warnings []string // from this boot
	proven   bool
	busy     []string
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
	if d.state.Adopted { // no init of ours has named this boot
		id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
		d.state.Boot.ID = strings.TrimSpace(string(id))
	}
	l, err := startLink(ctx, d, wire.Starting, log)
	if err != nil {
		return err
	}
	a := &agent{data: d, link: l, log: log, sshd: sshd{data: d}, gpus: gpu.Watch(ctx), started: time.Now(), secureBoot: secureBoot()}
	if !d.state.Adopted {
		go clock.Follow(ctx, d.state.Params.Bastion, log)
	}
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
		wasProven, wasOnTrial := a.proven, a.state.onTrial()
		problems := a.check(ctx)
		if a.proven && !wasProven && !a.state.Adopted {
			a.settleIn(wasOnTrial)
		}
		restarting, err := a.followOrder(ctx)
		if a.wanted.Rescue {
			restarting, err = true, restart(ctx, "reboot")
		}
		if !restarting && problems != nil && a.state.onTrial() {
			restarting, err = a.judge(ctx, problems)
		}
		if err != nil {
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
		case <-a.download.ended():
		case <-time.After(pause):
		}
	}
}

// check mends what it can, and returns and reports what keeps the node from taking logins.
func (a *agent) check(ctx context.Context) error {
	running := listProcesses()
	working := running.working(a.wanted.Settings.People)
	err := errors.Join(a.followSettings(ctx, working), a.evictStragglers(running), checkMounts(ctx, a.mounts()), a.sshd.check(ctx))
	gpus, gpuErr := a.gpus.Latest()
	if a.state.onTrial() {
		err = errors.Join(err, a.trialProblems(gpus.Total))
	}
	if err == nil && !a.proven {
		err = a.prove(gpus.Total)
	}
	if a.proven && gpuErr == nil && gpus.Total != a.state.GPUs {
		_ = a.change(func(s *state) { s.GPUs = gpus.Total }) // the next check tries again
	}
	working = slices.DeleteFunc(working, a.isImageAccount)
	warnings := slices.Concat(a.warnings, a.applied.conflicts)
	if a.busy = running.occupants(a.settings.Roster.Users, working); gpus.Held > 0 {
		a.busy = append(a.busy, "GPU memory is in use")
	} else if gpuErr != nil && a.state.GPUs > 0 {
		a.busy = append(a.busy, "the use of its GPUs is unknown")
	}
	if gpuErr != nil {
		warnings = append(warnings, "no GPU counts as free: "+gpuErr.Error())
		if a.secureBoot {
			warnings = append(warnings, "Secure Boot is on, and lets in a driver only if its key is enrolled: see `mokutil --list-enrolled`")
		}
	}
	a.link.update(func(r *wire.Report) {
		describe(r, a.state)
		r.Problems, r.Warnings, r.Proven, r.Busy = nil, warnings, a.proven, a.busy
		r.Revision, r.Users, r.Missing = a.applied.revision, working, a.applied.missing
		r.GPUs, r.CPUs, r.Load, r.Unlocked = gpus, runtime.NumCPU(), loadAverage(), !a.secureBoot
		if err != nil {
			r.Problems = strings.Split(err.Error(), "\n")
		}
		if a.proven || time.Since(a.started) > startTime {
			r.Stage = wire.Running
		}
	})
	return err
}

// prove makes the running image the one that the node starts from now on.
func (a *agent) prove(workingGPUs int) error {
	if a.state.onTrial() {
		if err := a.change(func(s *state) { s.prove(); s.GPUs = workingGPUs }); err != nil {
			return err
		}
	}
	a.proven = true
	return nil
}

// settleIn does what no login has to wait for.
func (a *agent) settleIn(afterTrial bool) {
	if afterTrial {
		a.warn(a.tidy(a.wanted.Order))
	}
	a.warn(a.selectGood())
	a.warn(holdReserve())
	debug.FreeOSMemory() // the boot files were in memory, which is the users' now
}

func (a *agent) warn(err error) {
	if err != nil && !slices.Contains(a.warnings, err.Error()) {
		a.warnings = append(a.warnings, err.Error())
	}
}
