// Package sshproxy ends a user's SSH connection on the bastion and relays it to
// the sshd of a node. It holds no rights of its own: a Gatekeeper says who may
// enter and where to, and signs the certificate that the node accepts.
package sshproxy

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// Login is a claim to be a user.
type Login struct {
	User   string     `json:"user"`
	Target string     `json:"target"` // what followed "+" in the login name, if anything
	Key    []byte     `json:"key"`    // the user's public key, in wire format
	From   netip.Addr `json:"from"`
}

// Route is the way to the node that takes a login.
type Route struct {
	Node        string         `json:"node"`
	Address     netip.AddrPort `json:"address"`
	HostKey     []byte         `json:"host_key"`    // Ed25519, in wire format
	Certificate []byte         `json:"certificate"` // for the proxy's key, in wire format
}

// Gatekeeper decides on logins.
type Gatekeeper interface {
	// Check says whether the key would do. The client has proven nothing yet,
	// so Check must have no side effects. Its error is only logged.
	Check(ctx context.Context, login Login) error
	// Admit is called once the client has proven that it holds the key. The
	// text of its error is shown to the user.
	Admit(ctx context.Context, login Login, proxyKey []byte) (Route, error)
}

// Server is the proxy.
type Server struct {
	HostKeys   []ssh.Signer
	Gatekeeper Gatekeeper
	Log        *slog.Logger

	limits limits // the zero value stands for defaultLimits
}

type limits struct {
	handshake        time.Duration // includes the user's typing of a passphrase
	admit            time.Duration // for the Gatekeeper's answer
	dial             time.Duration // to be logged in to the node
	keepalive        time.Duration // between probes of the node
	silence          time.Duration // for the answer to one
	linger           time.Duration // for a client to read bad news and hang up
	pending          int           // unauthenticated connections
	pendingPerSource int           // roomy, since a whole class may share one address
}

func defaultLimits() limits {
	return limits{
		handshake: 2 * time.Minute, admit: 30 * time.Second, dial: 20 * time.Second,
		keepalive: 15 * time.Second, silence: 45 * time.Second, linger: 5 * time.Second,
		pending: 1024, pendingPerSource: 64,
	}
}

// proxy is one call of Serve.
type proxy struct {
	gatekeeper Gatekeeper
	log        *slog.Logger
	limits     limits
	config     ssh.ServerConfig
	key        ssh.Signer // towards nodes; worthless without a certificate
	lobby      *lobby
}

// Serve takes connections from l until ctx ends, then closes l and them and
// returns nil. If l is closed first, open connections run to their end.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	defer l.Close()
	p, err := s.newProxy()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { l.Close() })()
	var connections sync.WaitGroup
	defer connections.Wait()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			connections.Go(func() { p.handle(ctx, conn) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accepting SSH connections: %w", err)
		default:
			// Running out of descriptors must not end the sessions that hold them.
			p.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (s *Server) newProxy() (*proxy, error) {
	config, err := serverConfig(s.HostKeys)
	if err != nil {
		return nil, err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, fmt.Errorf("making the proxy's key: %w", err)
	}
	key, err := ssh.NewSignerFromKey(private)
	if err != nil {
		return nil, fmt.Errorf("making the proxy's key: %w", err)
	}
	limits := cmp.Or(s.limits, defaultLimits())
	return &proxy{
		gatekeeper: s.Gatekeeper, log: cmp.Or(s.Log, slog.Default()), limits: limits,
		config: config, key: key, lobby: newLobby(limits.pending, limits.pendingPerSource),
	}, nil
}

// handle follows one connection from its first byte to its last.
func (p *proxy) handle(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, login, err := p.authenticate(ctx, conn)
	log := p.log.With("user", login.User, "from", login.From)
	if errors.Is(err, errNoAttempt) {
		log.Debug("connection dropped", "reason", err)
		return
	}
	if err != nil {
		log.Info("login refused", "reason", err)
		return
	}
	log = log.With("target", login.Target, "key", fingerprint(login.Key))
	node, name, err := p.connect(ctx, login)
	if err != nil {
		log.Info("login refused", "reason", err)
		turnAway(client, err.Error(), p.limits.linger)
		return
	}
	log.Info("login", "node", name)
	(&link{client: client, node: node, nodeName: name, limits: p.limits}).run()
}

// peer is one leg of a relayed connection. Both queues must be read until they
// close: once one is full, the whole connection stands still.
type peer struct {
	ssh.Conn
	channels <-chan ssh.NewChannel
	requests <-chan *ssh.Request
}
