package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// link serves a client that has logged in. It is given a node only once it
// needs one, which the outer connection of ssh -J never does.
type link struct {
	*proxy
	identity
	client peer
	log    *slog.Logger

	node     func() (*upstream, error) // connects at the first call
	tasks    sync.WaitGroup
	barrier  chan chan struct{}
	channels atomic.Int32 // that the client has open
	jumps    atomic.Int32 // of those, the ones that need no node
}

// run returns when both connections are closed and every channel has ended.
func (l *link) run(ctx context.Context) {
	ctx, clientGone := context.WithCancel(ctx)
	l.node = sync.OnceValues(func() (*upstream, error) { return l.start(ctx) })
	l.barrier = make(chan chan struct{})
	l.tasks.Go(l.relayClientRequests)
	defer l.tasks.Wait()
	defer clientGone()
	// ssh -N may ask for nothing for hours, and should hear now if there is no node.
	for idle := time.After(l.limits.idle); ; idle = nil {
		select {
		case <-idle:
			l.tasks.Go(func() { _, _ = l.node() })
		case open, ok := <-l.client.channels:
			if !ok {
				return
			}
			if l.channels.Add(1) > l.limits.channels {
				l.refuse(open, ssh.ResourceShortage, fmt.Errorf("a connection may have %d channels open", l.limits.channels))
				l.channels.Add(-1)
				continue
			}
			l.tasks.Go(func() {
				defer l.channels.Add(-1)
				l.serveChannel(ctx, open)
			})
		}
	}
}

// start connects to a node, and serves it until ctx ends.
func (l *link) start(ctx context.Context) (*upstream, error) {
	node, err := l.connect(ctx, l.login)
	if err != nil {
		l.log.Info("login refused", "target", l.login.Target, "reason", err)
		l.tasks.Go(func() { l.hangUp(ctx, err) })
		return nil, err
	}
	l.log.Info("login", "target", l.login.Target, "node", node.name)
	l.tasks.Go(func() { node.watch(ctx) })
	l.tasks.Go(func() {
		for req := range node.requests {
			relayRequest(req, l.client)
		}
	})
	l.tasks.Go(func() {
		for open := range node.channels {
			l.tasks.Go(func() { l.serveNodeChannel(open, node) })
		}
		l.hangUp(ctx, node.lost())
	})
	return node, nil
}

// hangUp gives sessions time to show the reason, and jumps time to end.
func (l *link) hangUp(ctx context.Context, reason error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(l.limits.linger):
		}
		if l.jumps.Load() == 0 {
			disconnect(l.client.Conn, reason.Error())
			return
		}
	}
}

func (l *link) relayClientRequests() {
	for {
		select {
		case req, ok := <-l.client.requests:
			if !ok {
				return
			}
			l.serveRequest(req)
		case done := <-l.barrier:
			for range len(l.client.requests) {
				l.serveRequest(<-l.client.requests)
			}
			close(done)
		}
	}
}

// awaitRequests keeps a channel behind the requests that came before it, so
// that a command finds its -R listening. The library queues the two apart.
func (l *link) awaitRequests(ctx context.Context) {
	done := make(chan struct{})
	select {
	case l.barrier <- done:
		<-done
	case <-ctx.Done():
	}
}

func (l *link) serveRequest(req *ssh.Request) {
	ours := slices.Contains([]string{
		"keepalive@openssh.com",         // any reply will do, and we watch the node ourselves
		"no-more-sessions@openssh.com",  // it could overtake the session that it follows
		"hostkeys-prove-00@openssh.com", // the client knows only our keys
	}, req.Type)
	if !ours && l.mayRequest(req) {
		if node, err := l.node(); err == nil {
			relayRequest(req, node.peer)
			return
		}
	}
	_ = req.Reply(false, nil)
}

func relayRequest(req *ssh.Request, to peer) {
	if req.Type == "hostkeys-00@openssh.com" {
		_ = req.Reply(false, nil) // the client would file the node's keys under the bastion's name
		return
	}
	ok, reply, _ := to.SendRequest(req.Type, req.WantReply, req.Payload)
	_ = req.Reply(ok, reply)
}

func (l *link) serveChannel(ctx context.Context, open ssh.NewChannel) {
	details, jumpTo, err := l.vet(ctx, open)
	if err != nil {
		code := ssh.Prohibited
		if errors.Is(err, errNoAddress) {
			code = ssh.ConnectionFailed
		}
		l.refuse(open, code, err)
		return
	}
	if jumpTo != "" {
		l.jump(ctx, open, jumpTo)
		return
	}
	node, err := l.node()
	if err != nil {
		refuseChannel(open, err.Error())
		return
	}
	l.awaitRequests(ctx)
	node.relayChannel(open, details, node.peer)
}

// serveNodeChannel relays a use of the client's -R, agent or display.
func (l *link) serveNodeChannel(open ssh.NewChannel, node *upstream) {
	if open.ChannelType() == "session" {
		l.refuse(open, ssh.Prohibited, errors.New("a node may not start a session"))
		return
	}
	l.log.Info("forward", "kind", open.ChannelType())
	node.relayChannel(open, open.ExtraData(), l.client)
}

func (l *link) refuse(open ssh.NewChannel, code ssh.RejectionReason, reason error) {
	l.log.Info("forward refused", "kind", fmt.Sprintf("%.64s", open.ChannelType()), "reason", reason)
	_ = open.Reject(code, notice(reason.Error()))
}
