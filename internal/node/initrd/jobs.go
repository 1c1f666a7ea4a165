package initrd

import (
	"context"
	"errors"
	"net"
	"os/signal"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bastionctl/internal/node"
	"bastionctl/internal/node/disk"
	"bastionctl/internal/run"
)

// These jobs run in RAM, and open no disk for writing.

// inventory switches the machine off in any case: left on, it would keep an address that is only lent.
func (m *machine) inventory(ctx context.Context) error {
	if err := m.connect(ctx); err != nil {
		m.log.Warn("no network", "error", err)
	}
	disks := disk.Survey(ctx, m.probe(func([]disk.Disk) bool { return false }))
	for deadline := time.Now().Add(2 * searchTime); time.Now().Before(deadline); time.Sleep(retryPause) {
		err := node.SendInventory(ctx, m.params, disks)
		if err == nil {
			break
		}
		m.log.Warn("sending the inventory", "error", err)
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

// rescue returns only if it cannot begin. A later failure is for the admin to see, and to end.
func (m *machine) rescue(ctx context.Context) error {
	if err := errors.Join(m.connect(ctx), mount("tmpfs", node.Dir, "tmpfs", 0, "size=90%,mode=700")); err != nil {
		return err
	}
	r, err := node.StartRescue(ctx, m.params, m.log, func() {
		_ = unix.Kill(-1, unix.SIGKILL)                        // there may be none
		_ = run.Quietly(ctx, "umount", "--all", "--read-only") // for what the admin has mounted
		m.log.Error("restarting", "error", node.Reset())
	})
	if err != nil {
		return err
	}
	for {
		err := m.enterRescue(ctx, r)
		if err != nil {
			m.log.Warn("cannot start the rescue", "error", err)
			r.Tell("failed: " + err.Error())
		}
		if err == nil || m.switched {
			break
		}
		time.Sleep(retryPause)
	}
	signal.Ignore(unix.SIGCHLD) // so the kernel clears away the orphans
	<-ctx.Done()
	return ctx.Err()
}

func (m *machine) enterRescue(ctx context.Context, r *node.Rescue) error {
	order, err := r.Fetch(ctx)
	if err != nil {
		return err
	}
	m.modules.loadDrivers() // of disks that came late
	m.switched = true
	if err := mountImage(order); err != nil {
		return err
	}
	if err := switchRoot(); err != nil {
		return err
	}
	const loopback = 1
	if err := errors.Join(
		mount("devpts", "/dev/pts", "devpts", 0, "gid=5,mode=620"), mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		unix.Symlink("/proc/self/fd", "/dev/fd"), netlink.LinkSetUp(linkOf(net.Interface{Index: loopback})),
	); err != nil {
		return err
	}
	return r.Serve(ctx)
}
