package node

import (
	"context"
	"errors"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"bastionctl/internal/node/watchdog"
	"bastionctl/internal/run"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

// followOrder fetches the ordered image while the node works, and restarts
// into it once the bastion has stopped sending logins.
func (a *agent) followOrder(ctx context.Context) (restarting bool, err error) {
	order := a.wanted.Order
	// A staged order that is not running was interrupted short of the restart.
	interrupted := order.Number != 0 && order == a.state.Trial && order != a.state.Running
	due := interrupted || a.state.isNew(order)
	if a.download != nil && (a.download.order != order || !due) {
		a.dropDownload(order)
	}
	if !due {
		return false, nil
	}
	if err := a.state.checkDisk(order); err != nil {
		return false, giveUp(a.data, a.link, order, err)
	}
	if a.download == nil {
		a.warn(a.tidy(order))
		a.download = startDownload(ctx, a.link, a.state, order, a.backgroundRate())
	}
	mayRestart := a.wanted.Restart && (!order.WhenIdle || a.busy == nil)
	switch done, err := a.download.result(); {
	case errors.Is(err, unix.ENOSPC) && order.Wipe && !a.download.wiped:
		return false, a.wipeForRoom(ctx, order, mayRestart)
	case err != nil:
		return false, giveUp(a.data, a.link, order, err)
	case done && mayRestart:
		return true, a.restartInto(ctx, order)
	default:
		return false, nil
	}
}

func (a *agent) dropDownload(next wire.Order) {
	a.download.stop()
	a.download = nil
	a.link.peers.relay.Forget()
	a.warn(a.tidy(next))
	debug.FreeOSMemory()
}

func (a *agent) backgroundRate() int64 {
	iface, _ := Interface(a.state.Params.MAC) // without it, the speed is unknown
	return a.settings.Pace.Rate(wire.LinkSpeed(iface.Name))
}

// wipeForRoom waits for the node's turn, since the wipe takes what people are working on.
func (a *agent) wipeForRoom(ctx context.Context, order wire.Order, mayRestart bool) (err error) {
	if !mayRestart {
		a.link.update(func(r *wire.Report) { r.Fetch.Done = true })
		return nil
	}
	for _, u := range a.settings.Roster.Users {
		err = errors.Join(err, evict(u))
	}
	err = errors.Join(err, wipe())
	a.download = startDownload(ctx, a.link, a.state, order, 0)
	a.download.wiped = true
	return err
}

func (a *agent) restartInto(ctx context.Context, order wire.Order) error {
	a.warn(os.RemoveAll(reserveDir))
	route, err := a.chooseRoute(ctx, order)
	if err == nil {
		err = a.change(func(s *state) {
			s.stage(order)
			// On the kernel that runs now, it is init that starts the trial.
			s.TrialStarted, s.ByKexec = route != Stay, route == Kexec
		})
	}
	if err != nil {
		return errors.Join(err, giveUp(a.data, a.link, order, err))
	}
	if route != Kexec {
		return restart(ctx, "reboot")
	}
	if err := errors.Join(systemd.InstallKexecHook(), watchdog.CoverRestart()); err != nil {
		a.log.Warn("preparing for kexec", "error", err)
	}
	return restart(ctx, "kexec")
}

// chooseRoute returns Stay for a reboot into the kernel that the node boots anyway.
func (a *agent) chooseRoute(ctx context.Context, order wire.Order) (Route, error) {
	if !order.NoKexec {
		err := a.loadKexec(order)
		if err == nil {
			return Kexec, nil
		}
		a.log.Warn("restarting through the firmware instead", "error", err)
	}
	if running, err := a.runsKernelOf(order); err != nil || running && !a.state.onTrial() {
		return Stay, err
	}
	a.bookFirmwareBoot(ctx, a.link, order, nil)
	return Firmware, nil
}

func restart(ctx context.Context, how string) error {
	return run.Quietly(context.WithoutCancel(ctx), "systemctl", "--no-block", "start", how+".target", "--job-mode=replace-irreversibly")
}
