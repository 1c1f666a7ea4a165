package hostssh

import (
	"bytes"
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
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/advice"
	"bastionctl/internal/durable"
	"bastionctl/internal/listen"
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
	if addresses := socketAddresses(ctx); addresses != nil {
		s.Ports = portsOf(addresses) // sshd then ignores its own
	}
	slices.Sort(s.Ports)
	s.Ports = slices.Compact(s.Ports)
	return s, err
}

// Check fails if sshd would not read our drop-in.
func Check() error {
	text, err := os.ReadFile(mainConfig)
	if err == nil && !includesDropIns.Match(text) {
		err = advice.Problem("sshd would let cluster users in").Do("make this the first line of %s: Include /etc/ssh/sshd_config.d/*.conf", mainConfig)
	}
	return err
}

// Guard has sshd refuse the cluster's users, and those accounts too.
func Guard(ctx context.Context, barred []string) error {
	return change(ctx, func(d *dropIn) { d.barred = barred }, func([]uint16) bool { return true })
}

// Listen has sshd listen on ports, and let go of free. With no ports it goes back to its own.
func Listen(ctx context.Context, ports []uint16, free uint16) error {
	return change(ctx, func(d *dropIn) { d.ports = ports }, func(has []uint16) bool {
		return !slices.Contains(has, free) && !slices.ContainsFunc(ports, func(p uint16) bool { return !slices.Contains(has, p) })
	})
}

// Keeps reports whether our drop-in has sshd listen on a port.
func Keeps(port uint16) bool {
	text, _ := os.ReadFile(dropInPath) // no file names no ports
	return slices.Contains(parseDropIn(text).ports, port)
}

// Listening returns the TCP ports on which anything listens.
func Listening() (ports []uint16, err error) {
	sockets, err := listen.Sockets("tcp")
	for _, socket := range sockets {
		ports = append(ports, socket.Addr.Port())
	}
	return ports, err
}

// change alters the drop-in, and puts it back unless sshd accepts it and ends on ports that suit.
func change(ctx context.Context, alter func(*dropIn), suits func(ports []uint16) bool) error {
	if err := Check(); err != nil {
		return err
	}
	// The daemon and the command line both come here.
	lock, err := os.Open(mainConfig)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	old, err := os.ReadFile(dropInPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d := parseDropIn(old)
	if alter(&d); bytes.Equal(old, d.render()) {
		return nil
	}
	if err := durable.WriteFile(dropInPath, d.render(), 0o644); err != nil {
		return err
	}
	settings, err := Read(ctx)
	if err == nil && !socketActivated(ctx) && !suits(settings.Ports) {
		err = fmt.Errorf("sshd's own settings keep it on the ports %v: take the port out of the Port and ListenAddress lines of %s", settings.Ports, mainConfig)
	}
	if err != nil {
		return errors.Join(err, durable.WriteFile(dropInPath, old, 0o644))
	}
	if err := activate(ctx, d.ports, suits); err != nil {
		anyPorts := func([]uint16) bool { return true }
		return errors.Join(err, durable.WriteFile(dropInPath, old, 0o644), activate(context.WithoutCancel(ctx), parseDropIn(old).ports, anyPorts))
	}
	return nil
}

// activate repeats the reload, which takes effect a moment later and is lost
// if sshd is in the middle of another.
func activate(ctx context.Context, ports []uint16, suits func(ports []uint16) bool) error {
	if err := moveSocket(ctx, ports); err != nil {
		return err
	}
	for try := range 200 {
		if try%50 == 0 {
			if err := Reload(ctx); err != nil {
				return err
			}
		}
		if listening, err := Listening(); err != nil || suits(listening) {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("sshd did not move to its new ports: see `systemctl status ssh.service ssh.socket`")
}

// Reload ends no session. An sshd that is not running reads its files when it starts.
func Reload(ctx context.Context) error {
	if !systemd.Running() {
		return signalSSHD()
	}
	if socketActivated(ctx) {
		// A reload would have sshd bind the ports that systemd holds.
		return run.Quietly(ctx, "systemctl", "try-restart", "ssh.service")
	}
	return run.Quietly(ctx, "systemctl", "try-reload-or-restart", "ssh.service")
}

func signalSSHD() error {
	text, _ := os.ReadFile(pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "sshd\n" {
		return nil
	}
	return unix.Kill(pid, unix.SIGHUP)
}
