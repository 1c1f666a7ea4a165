package sshproxy

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

var (
	errCrowded   = errors.New("too many connections are waiting to log in")
	errNoAttempt = errors.New("the client did not try to log in")
)

// provenLogin is where Permissions.ExtraData keeps the Login.
type provenLogin struct{}

// authenticate shakes hands with a client. After an error, the Login holds
// only what is known for the log.
func (p *proxy) authenticate(ctx context.Context, conn net.Conn) (peer, Login, error) {
	source, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	a := attempt{from: source.Addr().Unmap()}
	if !p.lobby.enter(a.from) {
		return peer{}, Login{From: a.from}, errCrowded
	}
	defer p.lobby.leave(a.from)

	ctx, cancel := context.WithTimeout(ctx, p.limits.handshake)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	config := p.config
	config.AuthLogCallback = a.record
	config.PublicKeyCallback = func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		user, target, _ := strings.Cut(meta.User(), "+")
		login := Login{User: user, Target: target, Key: key.Marshal(), From: a.from}
		// The library hands back the Permissions of the key that was proven,
		// which need not be the last one offered.
		return &ssh.Permissions{ExtraData: map[any]any{provenLogin{}: login}}, p.gatekeeper.Check(ctx, login)
	}
	client, channels, requests, err := ssh.NewServerConn(quickAck(conn), &config)
	if err != nil {
		return peer{}, Login{User: a.user, From: a.from}, a.explain(err)
	}
	return peer{client, channels, requests}, client.Permissions.ExtraData[provenLogin{}].(Login), nil
}

// attempt gathers a connection's failures, to be logged as one line.
type attempt struct {
	from    netip.Addr
	user    string
	tried   bool
	reasons []string
}

func (a *attempt) record(meta ssh.ConnMetadata, method string, err error) {
	a.user, a.tried = fmt.Sprintf("%.64s", meta.User()), true
	if err == nil || method == "none" {
		return
	}
	const maxReasons = 4
	if reason := fmt.Sprintf("%.300s", err); len(a.reasons) < maxReasons && !slices.Contains(a.reasons, reason) {
		a.reasons = append(a.reasons, reason)
	}
}

func (a *attempt) explain(err error) error {
	_, mismatch := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case mismatch:
		return err
	case !a.tried:
		return fmt.Errorf("%w: %w", errNoAttempt, err)
	case a.reasons == nil:
		return fmt.Errorf("no key was proven: %w", err)
	}
	return errors.New(strings.Join(a.reasons, "; "))
}

// fingerprint is what `ssh-keygen -l` prints for a key in wire format.
func fingerprint(key []byte) string {
	sum := sha256.Sum256(key)
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:])
}
