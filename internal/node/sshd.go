package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/sshproxy"
)

// probeUser is an account like a cluster user's, for the agent to log in as.
const probeUser = "bastion-probe"

func withProbeUser(roster accounts.Roster) accounts.Roster {
	id := 61000 // in a range that neither Debian nor systemd hands out
	for slices.ContainsFunc(roster.Users, func(u accounts.User) bool { return u.UID == id }) ||
		slices.ContainsFunc(roster.Groups, func(g accounts.UnixGroup) bool { return g.GID == id }) {
		id++
	}
	return accounts.Roster{
		Users:  append(slices.Clip(roster.Users), accounts.User{Name: probeUser, UID: id, GID: id, Home: "/", Shell: "/bin/sh"}),
		Groups: append(slices.Clip(roster.Groups), accounts.UnixGroup{Name: probeUser, GID: id}),
	}
}

// sshd watches the node's own SSH server.
type sshd struct {
	*data
	tried   time.Time // the last login since it began to listen, if any
	refusal error     // how that ended
}

func (s *sshd) check() error {
	// Reading the socket table costs sshd no process and its log no line.
	if listening, _ := hostssh.Listening(); !slices.Contains(listening, 22) {
		s.tried = time.Time{}
		return errors.New("sshd is not listening")
	}
	if _, err := os.Stat("/run/nologin"); err == nil {
		return errors.New("the system allows no logins now")
	}
	if s.tried.IsZero() || s.refusal != nil && time.Since(s.tried) > time.Second {
		s.refusal = s.logIn()
		s.tried = time.Now()
	}
	if s.refusal != nil {
		return fmt.Errorf("sshd accepts no login: %w", s.refusal)
	}
	return nil
}

// logIn goes the way that the proxy does, with a certificate, through PAM, to a command.
func (s *sshd) logIn() error {
	config, err := s.probeConfig()
	if err != nil {
		return err
	}
	conn, err := net.Dial("tcp", "127.0.0.1:22")
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	upper, channels, requests, err := ssh.NewClientConn(conn, "", config)
	if err != nil {
		return err
	}
	session, err := ssh.NewClient(upper, channels, requests).NewSession()
	if err != nil {
		return err
	}
	return session.Run("true")
}

func (s *sshd) probeConfig() (*ssh.ClientConfig, error) {
	hostKey, hostErr := ssh.NewPublicKey(s.hostKey().Public())
	key, keyErr := ssh.NewSignerFromKey(s.probeCA())
	if err := errors.Join(hostErr, keyErr); err != nil {
		return nil, err
	}
	encoded, err := sshproxy.Certify(key, key.PublicKey().Marshal(), probeUser, accounts.Grant{}, netip.MustParseAddr("127.0.0.1"), time.Now())
	if err != nil {
		return nil, err
	}
	certificate, err := ssh.ParsePublicKey(encoded)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewCertSigner(certificate.(*ssh.Certificate), key)
	return &ssh.ClientConfig{
		User: probeUser, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(hostKey), HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	}, err
}
