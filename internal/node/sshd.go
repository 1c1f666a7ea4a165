package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"bastionctl/internal/hostssh"
	"bastionctl/internal/keys"
	"bastionctl/internal/sshproxy"
	"bastionctl/internal/wire"
	"bastionctl/systemd"
)

const sshdRunDir = "/run/sshd"

// sshd watches the node's own SSH server.
type sshd struct {
	*data
	tried   time.Time // the last login since it began to listen, if any
	refusal error     // how that ended
}

func (s *sshd) port() uint16 {
	if s.state.Adopted {
		return wire.AdoptedSSHPort
	}
	return 22
}

func (s *sshd) check(ctx context.Context) error {
	if s.state.Adopted {
		_ = os.Mkdir(sshdRunDir, 0o755) // it goes whenever the machine's own sshd stops
	}
	// Reading the socket table costs sshd no process and its log no line.
	if listening, _ := hostssh.Listening(); !slices.Contains(listening, s.port()) {
		s.tried = time.Time{}
		return errors.New("sshd is not listening")
	}
	if _, err := os.Stat("/run/nologin"); err == nil {
		return errors.New("the system allows no logins now")
	}
	if s.tried.IsZero() || s.refusal != nil && time.Since(s.tried) > time.Second {
		s.refusal = s.logIn(ctx)
		s.tried = time.Now()
	}
	if s.refusal != nil {
		return fmt.Errorf("sshd accepts no login: %w", s.refusal)
	}
	return nil
}

// logIn goes the way that the proxy does, with a certificate, through PAM, to a command.
func (s *sshd) logIn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	here := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.port())
	return sshproxy.Command{
		Authority: s.probeCA(), From: here.Addr(), To: here, HostKey: keys.Public(s.hostKey()), User: probeUser, Line: "true",
	}.Run(ctx)
}

// reconfigure matters after an upgrade, whose settings init has not written.
func (s *sshd) reconfigure(ctx context.Context) error {
	if s.state.Adopted {
		changed, err := s.configureOwnSSHD(ctx, s.port())
		if changed && err == nil {
			err = systemd.RestartAddedSSHD(ctx)
		}
		return err
	}
	changed, err := configureSSHD(ctx)
	if changed && err == nil {
		err = hostssh.Reload(ctx)
	}
	return err
}
