package hostssh

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
	"bastionctl/systemd"
)

const (
	sshd       = "/usr/sbin/sshd"
	mainConfig = "/etc/ssh/sshd_config"
	dropInPath = "/etc/ssh/sshd_config.d/00-bastion.conf"
	pidFile    = "/run/sshd.pid"
)

var includesDropIns = regexp.MustCompile(`(?mi)^\s*Include\s.*sshd_config\.d/\*`)

// Settings are what sshd makes of its configuration.
type Settings struct {
	Ports    []uint16
	HostKeys []string // files
}

// Read asks sshd for its settings.
func Read(ctx context.Context) (s Settings, err error) {
	if _, err := os.Stat(sshd); err != nil {
		return s, fmt.Errorf("admins reach the bastion through its own sshd: apt install openssh-server (%w)", err)
	}
	// Even a test run of sshd insists on this directory, which its unit makes only later in a boot.
	if err := os.MkdirAll("/run/sshd", 0o755); err != nil {
		return s, err
	}
	out, err := run.Output(ctx, sshd, "-T")
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), " "); key {
		case "hostkey":
			s.HostKeys = append(s.HostKeys, value)
		case "listenaddress":
			address, _, _ := strings.Cut(value, " ")
			_, digits, _ := net.SplitHostPort(address)
			if port, err := strconv.ParseUint(digits, 10, 16); err == nil {
				s.Ports = append(s.Ports, uint16(port))
			}
		}
	}
	slices.Sort(s.Ports)
	s.Ports = slices.Compact(s.Ports)
	return s, err
}

// Check fails if sshd would not read our drop-in.
func Check() error {
	text, err := os.ReadFile(mainConfig)
	if err == nil && !includesDropIns.Match(text) {
		err = fmt.Errorf("sshd would let cluster users in: make this the first line of %s: Include /etc/ssh/sshd_config.d/*.conf", mainConfig)
	}
	return err
}

// Guard has sshd refuse the cluster's users, and those admins too.
func Guard(ctx context.Context, barred []string) error {
	return change(ctx, func(d *dropIn) { d.barred = barred }, func(Settings) error { return nil })
}

// Listen has sshd listen on ports, and not on free. With no ports it goes back to its own.
func Listen(ctx context.Context, ports []uint16, free uint16) error {
	return change(ctx, func(d *dropIn) { d.ports = ports }, func(s Settings) error {
		if slices.Contains(s.Ports, free) || slices.ContainsFunc(ports, func(p uint16) bool { return !slices.Contains(s.Ports, p) }) {
			return fmt.Errorf("sshd's own settings keep it on the ports %v: take the port out of the Port and ListenAddress lines of %s", s.Ports, mainConfig)
		}
		return nil
	})
}

// change alters the drop-in, and puts it back unless sshd accepts it and verify the result.
func change(ctx context.Context, alter func(*dropIn), verify func(Settings) error) error {
	old, err := os.ReadFile(dropInPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d := parseDropIn(old)
	alter(&d)
	changed := !durable.Holds(dropInPath, d.render())
	if err := errors.Join(Check(), durable.WriteFile(dropInPath, d.render(), 0o644)); err != nil {
		return err
	}
	settings, err := Read(ctx)
	if err == nil {
		err = verify(settings)
	}
	if err != nil {
		return errors.Join(err, durable.WriteFile(dropInPath, old, 0o644))
	} else if !changed {
		return nil
	}
	return reload(ctx)
}

// reload ends no session. An sshd that is not running reads the file when it starts.
func reload(ctx context.Context) error {
	if !systemd.Running() {
		return signalSSHD()
	}
	if run.Quietly(ctx, "systemctl", "is-active", "--quiet", "ssh.socket") == nil {
		// Ubuntu makes the socket's ports from sshd's settings, at a daemon-reload.
		return errors.Join(run.Quietly(ctx, "systemctl", "daemon-reload"), run.Quietly(ctx, "systemctl", "restart", "ssh.socket"))
	}
	return run.Quietly(ctx, "systemctl", "try-reload-or-restart", "ssh.service")
}

func signalSSHD() error {
	text, _ := os.ReadFile(pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "sshd\n" {
		return nil
	}
	return syscall.Kill(pid, syscall.SIGHUP)
}
