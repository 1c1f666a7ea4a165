package sshproxy

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net/netip"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
)

// Command is a line to run on a node, by the way that the proxy takes. It is
// for whoever holds an authority's key, so it may be root's.
type Command struct {
	Authority      ed25519.PrivateKey
	From           netip.Addr
	To             netip.AddrPort
	HostKey        ed25519.PublicKey
	User, Line     string
	Stdout, Stderr io.Writer
}

// deadMansSwitch kills the shell's process group if its input ends while the
// shell still runs. sshd would not: it takes no signal request for root, and
// leaves a command running when the connection breaks.
const deadMansSwitch = "exec 3<&0 </dev/null; ( (read -r _ <&3; kill -0 $$ && trap '' TERM && kill -TERM 0 && sleep 5 && kill -KILL 0) >/dev/null 2>&1 & ); exec 3<&-\n"

// ErrLeftRunning means that the shell ended well, but its output did not end in time.
var ErrLeftRunning = errors.New("it did not end in time, and what it started in the background may still be running")

// Run returns an *ssh.ExitError if the command fails. When ctx ends, the
// command and its process group get SIGTERM, and five seconds later SIGKILL.
func (c Command) Run(ctx context.Context) error {
	key, keyErr := ssh.NewSignerFromKey(c.Authority)
	hostKey, hostErr := ssh.NewPublicKey(c.HostKey)
	if err := errors.Join(keyErr, hostErr); err != nil {
		return err
	}
	certificate, err := certify(key, key.PublicKey().Marshal(), c.User, accounts.Grant{}, c.From, time.Now())
	if err != nil {
		return err
	}
	node, err := dial(ctx, c.User, Route{Address: c.To, HostKey: hostKey.Marshal(), Certificate: certificate}, key)
	if err != nil {
		return err
	}
	defer node.Close()
	// The delay is for the switch to act, and the last output to arrive.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(6*time.Second, func() { node.Close() }) })()
	session, err := ssh.NewClient(node.Conn, node.channels, node.requests).NewSession()
	if err != nil {
		return err
	}
	session.Stdout, session.Stderr = c.Stdout, c.Stderr
	input, err := session.StdinPipe()
	if err != nil {
		return err
	}
	if err := session.Start(deadMansSwitch + c.Line); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { input.Close() })()
	if err := session.Wait(); err != nil || ctx.Err() == nil {
		return err
	}
	return ErrLeftRunning
}
