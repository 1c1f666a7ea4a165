package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// reachTime is how long a node on the same switch may take to accept a connection.
const reachTime = 5 * time.Second

// ErrUnreachable means that a node accepted no connection.
var ErrUnreachable = errors.New("it does not answer")

// upstream is a connection to a node.
type upstream struct {
	peer
	name    string
	limits  limits
	notice  atomic.Pointer[string]
	streams sync.RWMutex // read-held by each forwarded stream
}

// connect logs in to the node that the Gatekeeper picks. Its error is for the user.
func (p *proxy) connect(ctx context.Context, login Login) (*upstream, error) {
	admitCtx, cancel := context.WithTimeout(ctx, p.limits.admit)
	defer cancel()
	route, err := p.gatekeeper.Admit(admitCtx, login, p.key.PublicKey().Marshal())
	if err != nil {
		return nil, err
	}
	dialCtx, cancel := context.WithTimeout(ctx, p.limits.dial)
	defer cancel()
	node, err := dial(dialCtx, login.User, route, p.key)
	// A node that has just lost power still counts as ready for some seconds.
	if errors.Is(err, ErrUnreachable) && login.Silent == "" && ctx.Err() == nil {
		login.Silent = route.Node
		return p.connect(ctx, login)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot log in to %s (%w); try again, or tell the cluster's admin", route.Node, err)
	}
	u := &upstream{peer: node, name: route.Node, limits: p.limits}
	u.notice.Store(&route.Notice)
	return u, nil
}

// takeNotice returns the route's notice to the first caller only.
func (u *upstream) takeNotice() string { return *u.notice.Swap(new(string)) }

func (u *upstream) lost() error { return fmt.Errorf("lost the connection to %s; log in again", u.name) }

// watch hangs up when ctx ends, or the node stops answering.
func (u *upstream) watch(ctx context.Context) {
	context.AfterFunc(ctx, u.closeWhenDelivered)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(u.limits.keepalive):
			if !u.answers() {
				return
			}
		}
	}
}

// closeWhenDelivered waits for the streams to end. The library confirms a
// client's close at once, so a client may leave while we still hold its data.
func (u *upstream) closeWhenDelivered() {
	defer time.AfterFunc(u.limits.silence, func() { u.Close() }).Stop()
	u.streams.Lock()
	defer u.streams.Unlock()
	u.Close()
}

// answers takes any reply for a sign of life. Only closing the connection can
// end the wait for one.
func (u *upstream) answers() bool {
	defer time.AfterFunc(u.limits.silence, func() { u.Close() }).Stop()
	_, _, err := u.SendRequest("keepalive@openssh.com", true, nil)
	return err == nil
}

// dial logs in to a node, and gives up when ctx ends.
func dial(ctx context.Context, user string, route Route, key ssh.Signer) (peer, error) {
	config, err := clientConfig(user, route, key)
	if err != nil {
		return peer{}, err
	}
	conn, err := (&net.Dialer{Timeout: reachTime}).DialContext(ctx, "tcp", route.Address.String())
	if err != nil {
		return peer{}, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	conn = tune(conn)
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// Not NewClient, which would refuse the node's requests instead of passing them on.
	node, channels, requests, err := ssh.NewClientConn(conn, route.Address.String(), config)
	if err != nil && ctx.Err() != nil {
		err = errors.New("its sshd does not answer")
	}
	return peer{node, channels, requests}, err
}

func clientConfig(user string, route Route, key ssh.Signer) (*ssh.ClientConfig, error) {
	hostKey, err := ssh.ParsePublicKey(route.HostKey)
	if err != nil {
		return nil, fmt.Errorf("reading its host key: %w", err)
	}
	signer, err := certSigner(route.Certificate, key)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate: %w", err)
	}
	return &ssh.ClientConfig{
		Config:          algorithms(),
		ClientVersion:   version,
		User:            user,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(hostKey),
		// Otherwise a node with several keys would show one that is not pinned.
		HostKeyAlgorithms: []string{hostKey.Type()},
	}, nil
}

func certSigner(wire []byte, key ssh.Signer) (ssh.Signer, error) {
	parsed, err := ssh.ParsePublicKey(wire)
	if err != nil {
		return nil, err
	}
	cert, ok := parsed.(*ssh.Certificate)
	if !ok {
		return nil, errors.New("it is a plain key")
	}
	return ssh.NewCertSigner(cert, key)
}
