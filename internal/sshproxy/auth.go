package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
)

var (
	errCrowded   = errors.New("too many connections are waiting to log in")
	errNoAttempt = errors.New("the client did not try to log in")
)

// identity is who a client has proven to be.
type identity struct {
	login Login
	grant accounts.Grant
	audit []any // attributes that name the key
}

// identityKey is where Permissions.ExtraData keeps the identity.
type identityKey struct{}

// authenticate shakes hands with a client. After an error, the identity holds
// only what is known for the log.
func (p *proxy) authenticate(ctx context.Context, conn net.Conn, from netip.Addr) (peer, identity, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.handshake)
	defer cancel()
	leave, err := p.lobby.enter(from, cancel)
	if err != nil {
		return peer{}, identity{}, err
	}
	defer leave()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	a, config := attempt{}, p.config
	config.AuthLogCallback = a.record
	config.PublicKeyCallback = func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if a.paused {
			return nil, ErrPaused
		}
		permissions, err := p.check(ctx, meta.User(), key, from)
		if a.paused = errors.Is(err, ErrPaused); a.paused {
			err = &ssh.BannerError{Err: err, Message: notice(err.Error()) + "\n"}
		}
		return permissions, err
	}
	greeted, offer := greet(conn)
	config.Ciphers = steer(config.Ciphers, offer)
	client, channels, requests, err := ssh.NewServerConn(greeted, &config)
	if err != nil {
		return peer{}, identity{login: Login{User: a.user}}, a.explain(err)
	}
	// These are the Permissions of the key that was proven, which need not be the last one offered.
	return peer{client.Conn, channels, requests}, client.Permissions.ExtraData[identityKey{}].(identity), nil
}

func (p *proxy) check(ctx context.Context, name string, key ssh.PublicKey, from netip.Addr) (*ssh.Permissions, error) {
	user, target, _ := strings.Cut(name, "+")
	login := Login{User: user, Target: fmt.Sprintf("%.64s", target), Key: key.Marshal(), From: from}
	grant, err := p.gatekeeper.Check(ctx, login)
	permissions := &ssh.Permissions{ExtraData: map[any]any{identityKey{}: identity{login, grant, describeKey(key)}}}
	if grant.NoTouch {
		permissions.Extensions = map[string]string{"no-touch-required": ""}
	}
	return permissions, err
}

func describeKey(key ssh.PublicKey) []any {
	if cert, ok := key.(*ssh.Certificate); ok {
		return []any{"key", ssh.FingerprintSHA256(cert.Key), "certificate", cert.KeyId, "serial", cert.Serial, "authority", ssh.FingerprintSHA256(cert.SignatureKey)}
	}
	return []any{"key", ssh.FingerprintSHA256(key)}
}

// attempt gathers a connection's failures, to be logged as one line.
type attempt struct {
	user    string
	tried   bool
	paused  bool // so that each further key does not wait for the Gatekeeper again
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
