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

	"bastionctl/internal/accounts"
)

// Login is a claim to be a user.
type Login struct {
	User   string     `json:"user"`
	Target string     `json:"target"` // what followed "+" in the login name, if anything
	Key    []byte     `json:"key"`    // the user's public key, in wire format
	From   netip.Addr `json:"from"`
	Silent string     `json:"silent"` // a node that was tried for this login, and did not answer
}

// Route is the way to the node that takes a login.
type Route struct {
	Node        string         `json:"node"`
	Address     netip.AddrPort `json:"address"`
	HostKey     []byte         `json:"host_key"`    // Ed25519, in wire format
	Certificate []byte         `json:"certificate"` // for the proxy's key, in wire format
	Notice      string         `json:"notice"`      // for the user, if they had to move
}

// Gatekeeper decides on logins.
type Gatekeeper interface {
	// Check says what the key would be granted. The client has proven nothing
	// yet, so Check must have no side effects. Its error is only logged, unless
	// it is ErrPaused.
	Check(ctx context.Context, login Login) (accounts.Grant, error)
	// Admit is called once the client has proven that it holds the key. The
	// text of its error is shown to the user.
	Admit(ctx context.Context, login Login, proxyKey []byte) (Route, error)
	// Network describes the places that a forward might lead to.
	Network(ctx context.Context) Network
}

// ErrPaused means that the Gatekeeper cannot decide for now.
var ErrPaused = errors.New("logins are paused, because the cluster's daemon is not running: try again soon, or tell your admin")

// Server is the proxy.
type Server struct {
	HostKeys   []ssh.Signer
	Gatekeeper Gatekeeper
	Log        *slog.Logger // the audit: a line per login, refusal, forward and logout

	limits limits // the zero value stands for defaultLimits
}

type limits struct {
	handshake        time.Duration // includes the user's typing of a passphrase
	admit            time.Duration // for the Gatekeeper's answer
	dial             time.Duration // to be logged in to the node
	idle             time.Duration // for a client to say what it wants, before it is given a node anyway
	keepalive        time.Duration // between probes of the node
	silence          time.Duration // for the answer to one
	linger           time.Duration // for a client to read bad news and hang up
	pending          int           // unauthenticated connections
	pendingPerSource int           // roomy, since a whole class may share one address
	channels         int32         // of one connection; each can hold 2 MiB
}

func defaultLimits() limits {
	return limits{
		handshake: 2 * time.Minute, admit: time.Minute, dial: 30 * time.Second, idle: time.Second,
		keepalive: 15 * time.Second, silence: 45 * time.Second, linger: 2 * time.Second,
		pending: 1024, pendingPerSource: 64, channels: 1024,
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
			source, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
			connections.Go(func() { p.handle(ctx, tune(conn), source.Addr().Unmap(), "") })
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

// handle follows one connection from its first byte to its last. If it came
// through ssh -J, jumpTo is the node that it is for.
func (p *proxy) handle(ctx context.Context, conn net.Conn, from netip.Addr, jumpTo string) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, proven, err := p.authenticate(ctx, conn, from)
	log := p.log.With("user", proven.login.User, "from", from)
	if errors.Is(err, errNoAttempt) {
		log.Debug("connection dropped", "reason", err)
		return
	}
	if err != nil {
		log.Info("login refused", "reason", err)
		return
	}
	proven.login.Target = cmp.Or(jumpTo, proven.login.Target)
	log = log.With(proven.audit...)
	started := time.Now()
	(&link{proxy: p, identity: proven, client: client, log: log}).run(ctx)
	log.Info("logout", "after", time.Since(started).Round(time.Millisecond))
}

// peer is one leg of a relayed connection. Both queues must be read until they
// close: once one is full, the whole connection stands still.
type peer struct {
	ssh.Conn
	channels <-chan ssh.NewChannel
	requests <-chan *ssh.Request
}
