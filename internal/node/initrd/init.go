// Package initrd is process 1 of a node, from the kernel's start until the
// image's systemd takes over.
package initrd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/node"
	"bastionctl/internal/node/watchdog"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

const (
	self       = "/init"
	retryPause = 5 * time.Second
)

// IsInit reports whether the kernel started this process from our initramfs.
func IsInit() bool { return os.Getpid() == 1 && os.Args[0] == self }

// Main starts the node. It tries for ever, since what stops it (no bastion, no
// order, no disk) is mended from outside, unless a new kernel may be the cause.
// If it returns, the kernel reboots.
func Main() error {
	if err := errors.Join(os.Setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"), mountKernelFileSystems()); err != nil {
		return err
	}
	m, err := newMachine(node.BootLogger(kernelLog().Handler()))
	if err != nil {
		return err
	}
	for {
		err := m.boot(context.Background())
		if m.switched {
			return err
		}
		m.unmount()
		if upgrade, ok := errors.AsType[*node.Upgrade](err); ok {
			err = upgrade.Exec(self)
		}
		m.log.Warn("cannot start yet", "error", err)
		if m.params.Untried() || errors.Is(err, node.ErrRestart) {
			return node.Reset()
		}
		time.Sleep(retryPause)
	}
}

// boot returns only if it fails.
func (m *machine) boot(ctx context.Context) error {
	switch m.params.Job {
	case wire.JobInventory:
		return m.inventory(ctx)
	case wire.JobRescue:
		return m.rescue(ctx)
	}
	startup, route, err := m.prepare(ctx)
	if err != nil {
		return err
	}
	switch route {
	case node.Firmware:
		m.unmount()
		return node.Reset()
	case node.Kexec:
		m.unmount()
		if err := watchdog.CoverRestart(); err != nil {
			m.log.Warn("a hung kernel will stay hung", "error", err)
		}
		return os.NewSyscallError("kexec", unix.Reboot(unix.LINUX_REBOOT_CMD_KEXEC))
	}
	if startup.IsTrial() {
		guard := exec.Command(systemd.AgentBinary, "guard")
		guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		guard.Stderr = os.Stderr
		if err := guard.Start(); err != nil {
			return err
		}
	}
	const program = "/lib/systemd/systemd"
	return syscall.Exec(program, []string{program}, os.Environ())
}

// prepare does all that comes before the next program or kernel, with the watchdog fed.
func (m *machine) prepare(ctx context.Context) (*node.Startup, node.Route, error) {
	defer m.watch()()
	if err := m.connect(ctx); err != nil {
		m.log.Warn("no network", "error", err) // a node with an image starts all the same
	}
	startup, err := node.Prepare(ctx, m.binary, m.params, m, m.log)
	if err != nil {
		return nil, node.Stay, err
	}
	m.log.Info("starting", "image", startup.Order.ImageName, "trial", startup.IsTrial())
	route, err := startup.Route(ctx, func() error { return node.EFI.Mount(ctx, m.disk.EFIDevice()) })
	if err == nil && route == node.Stay {
		err = m.enter(ctx, startup)
	}
	return startup, route, startup.Leave(err)
}

// enter makes the image the root and readies it for systemd.
func (m *machine) enter(ctx context.Context, startup *node.Startup) error {
	if err := mountImage(startup.Order); err != nil {
		return err
	}
	m.switched = true
	if err := switchRoot(); err != nil {
		return err
	}
	if err := m.makeBootable(ctx, startup); err != nil {
		return fmt.Errorf("installing the boot loader: %w", err)
	}
	return startup.Furnish(ctx)
}

// makeBootable formats the EFI partition only under an order, which a trial is.
func (m *machine) makeBootable(ctx context.Context, startup *node.Startup) error {
	err := node.EFI.Mount(ctx, m.disk.EFIDevice())
	if err == nil {
		if err := node.EFI.Update(ctx, m.disk.Device()); err != nil {
			m.log.Warn("updating the boot loader", "error", err)
		}
		return nil
	} else if !startup.IsTrial() {
		m.log.Warn("the disk will not boot by itself until the next reimage", "error", err)
		return nil
	}
	linux, err := startup.FromDisk()
	if err != nil {
		return err
	}
	return node.EFI.Install(ctx, m.disk.Device(), m.disk.EFIDevice(), linux)
}

// kernelLog reaches every console, and later the journal.
func kernelLog() *slog.Logger {
	kmsg, err := os.OpenFile("/dev/kmsg", os.O_WRONLY, 0)
	if err != nil {
		return slog.Default()
	}
	return slog.New(slog.NewTextHandler(kmsg, nil)).With("from", "bastionctl")
}
