package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"bastionctl/firewall"
	"bastionctl/internal/accounts"
	"bastionctl/internal/config"
	"bastionctl/internal/durable"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/wire"
	"bastionctl/nfs"
	"bastionctl/systemd"
)

// Installed is what the admin must know after an install.
type Installed struct {
	Shut        []string // ports that were open to the outside, and are no longer
	Unconfirmed bool     // sshd keeps its old port until Confirm
}

// Install starts the daemon, now and at every boot. If sshd has to move, it
// gets its new port beside the old one, and gives that up only at Confirm.
func Install(ctx context.Context, cfg config.Config) (result Installed, err error) {
	if !systemd.Running() {
		return result, errors.New("this machine does not run systemd: use `bastionctl serve` instead")
	}
	if err := Check(ctx, cfg); err != nil {
		return result, err
	}
	sshd, err := hostssh.Read(ctx)
	if err != nil {
		return result, err
	}
	if err := checkPorts(cfg.SSH.AdminPort, sshd.Ports); err != nil {
		return result, err
	}
	if _, missing := firewall.Show(ctx); missing != nil {
		if result.Shut, err = shut(ctx, cfg); err != nil {
			return result, err
		}
	}
	if err := installUnits(ctx, cfg); err != nil {
		return result, err
	}
	if !slices.Contains(sshd.Ports, cfg.SSH.AdminPort) {
		result.Unconfirmed = true
		if err := hostssh.Listen(ctx, append(sshd.Ports, cfg.SSH.AdminPort), 0); err != nil {
			return result, err
		}
	}
	if slices.Contains(sshd.Ports, cfg.SSH.Port) {
		result.Unconfirmed = true
		return result, nil
	}
	return result, systemd.StartProxy(ctx)
}

// checkPorts fails unless sshd is where its settings say, and its new port is free.
func checkPorts(admin uint16, configured []uint16) error {
	listening, err := hostssh.Listening()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(configured, func(port uint16) bool { return !slices.Contains(listening, port) }); i >= 0 {
		return fmt.Errorf("sshd's settings name port %d, but nothing listens there: start sshd, and set its port nowhere but in /etc/ssh/sshd_config", configured[i])
	}
	if slices.Contains(listening, admin) && !slices.Contains(configured, admin) {
		return fmt.Errorf("another program listens on port %d: set another ssh.admin_port in %s", admin, config.Path)
	}
	return nil
}

func installUnits(ctx context.Context, cfg config.Config) error {
	binary, err := placeBinary()
	if err != nil {
		return err
	}
	if _, err := accounts.EnsureService(ctx, ProxyUser); err != nil {
		return err
	}
	if err := systemd.Install(ctx, systemd.Settings{Binary: binary, Port: cfg.SSH.Port, User: ProxyUser}); err != nil {
		return fmt.Errorf("%w\nFor the cause: journalctl -u bastion -u bastion-network -n 20", err)
	}
	return nil
}

// placeBinary copies this program to where only root can change it.
func placeBinary() (string, error) {
	const packaged, local = "/usr/bin/bastionctl", "/usr/local/bin/bastionctl"
	if path, _ := os.Executable(); path == packaged {
		return packaged, nil
	}
	self, err := wire.OwnBinary()
	if err != nil {
		return "", err
	}
	return local, durable.WriteFile(local, self.Content, 0o755)
}

// Confirm hands the users' port from sshd to the proxy. It works only from a
// login on the admins' port, which proves that the admin can do without the other.
func Confirm(ctx context.Context, cfg config.Config) error {
	if port, ok := hostssh.SessionPort(); !ok || port != cfg.SSH.AdminPort {
		return fmt.Errorf("this is not a login on port %d, so it does not show that you can get in there: log in with ssh -p %[1]d and run it again", cfg.SSH.AdminPort)
	}
	before, err := hostssh.Read(ctx)
	if err != nil {
		return err
	}
	var free uint16
	if slices.Contains(before.Ports, cfg.SSH.Port) {
		free = cfg.SSH.Port
	}
	if err := hostssh.Listen(ctx, []uint16{cfg.SSH.AdminPort}, free); err != nil {
		return err
	}
	if err := systemd.StartProxy(ctx); err != nil {
		return errors.Join(err, systemd.StopProxy(ctx), hostssh.Listen(ctx, before.Ports, 0))
	}
	return firewall.Apply(ctx, policy(ctx, cfg))
}

// Uninstall stops everything and gives sshd its own ports back. It deletes no
// data and no account, and so leaves sshd refusing the cluster's users.
func Uninstall(ctx context.Context) error {
	if systemd.Running() {
		if err := systemd.Uninstall(ctx); err != nil {
			return err
		}
	}
	if err := nfs.Unexport(ctx, nfs.ExportsFile); err != nil {
		return err // the firewall stays while anything is exported
	}
	return errors.Join(hostssh.Listen(ctx, nil, 0), firewall.Remove(ctx))
}
