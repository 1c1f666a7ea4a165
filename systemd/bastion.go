package systemd

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
)

const (
	networkUnit = "bastion-network.service"
	daemonUnit  = "bastion.service"
	proxySocket = "bastion-ssh.socket"
	proxyUnit   = "bastion-ssh.service"
)

var bastionUnits = []string{networkUnit, daemonUnit, proxySocket, proxyUnit}

func systemctl(ctx context.Context, args ...string) error {
	return run.Quietly(ctx, "systemctl", args...)
}

// durably is for what changes the next boot: systemctl does not sync its links.
func durably(ctx context.Context, args ...string) error {
	return errors.Join(systemctl(ctx, args...), durable.SyncAll(unitDir))
}

// Install writes the bastion's units and starts the daemon, anew if it was
// running, and the proxy too. No session ends.
func Install(ctx context.Context, settings Settings) error {
	moved := false
	for _, name := range bastionUnits {
		changed, err := writeUnit(name, settings)
		if err != nil {
			return err
		}
		moved = moved || changed && name == proxySocket
	}
	if err := durably(ctx, "enable", networkUnit, daemonUnit); err != nil {
		return err
	}
	if moved {
		if err := StopProxy(ctx); err != nil {
			return err
		}
	}
	if err := systemctl(ctx, "restart", networkUnit, daemonUnit); err != nil {
		return err
	}
	return systemctl(ctx, "try-restart", proxyUnit)
}

// StartProxy gives the SSH proxy its port, now and at every boot.
func StartProxy(ctx context.Context) error {
	return durably(ctx, "enable", "--now", proxySocket)
}

// StopProxy frees the proxy's port. The sessions that pass through it go on.
func StopProxy(ctx context.Context) error {
	return durably(ctx, "disable", "--now", proxySocket)
}

// Uninstall stops and removes whichever of the bastion's units are there.
func Uninstall(ctx context.Context) (err error) {
	// Stopping the proxy would leave its sessions open. These fail if it was never installed.
	_ = systemctl(ctx, "stop", proxySocket)
	_ = systemctl(ctx, "kill", proxyUnit)
	for _, name := range bastionUnits {
		path := filepath.Join(unitDir, name)
		if _, statErr := os.Stat(path); statErr == nil {
			err = errors.Join(err, durably(ctx, "disable", "--now", name), os.Remove(path))
		}
	}
	return errors.Join(err, systemctl(ctx, "daemon-reload"))
}
