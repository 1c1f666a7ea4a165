package sshproxy

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// link relays between a client and its node.
type link struct {
	client, node peer
	nodeName     string
	limits       limits
	tasks        sync.WaitGroup
}

// run returns when both connections are closed and every channel has ended.
func (l *link) run() {
	clientGone := make(chan struct{})
	l.tasks.Go(func() { relayGlobalRequests(l.client, l.node) })
	l.tasks.Go(func() { relayGlobalRequests(l.node, l.client) })
	l.tasks.Go(func() { l.watchNode(clientGone) })
	l.tasks.Go(func() {
		for open := range l.client.channels {
			l.tasks.Go(func() { l.relayChannel(open, l.node) })
		}
		close(clientGone)
		l.node.Close()
	})
	for open := range l.node.channels {
		l.tasks.Go(func() { l.relayChannel(open, l.client) })
	}
	select {
	case <-clientGone:
	case <-time.After(l.limits.linger):
	}
	l.client.Close()
	l.tasks.Wait()
}

// watchNode hangs up on a node that stops answering.
func (l *link) watchNode(stop <-chan struct{}) {
	ticker := time.NewTicker(l.limits.keepalive)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
			if !l.nodeAnswers() {
				return
			}
		}
	}
}

// nodeAnswers takes any reply for a sign of life. Only closing the connection
// can end the wait for one.
func (l *link) nodeAnswers() bool {
	defer time.AfterFunc(l.limits.silence, func() { l.node.Close() }).Stop()
	_, _, err := l.node.SendRequest("keepalive@openssh.com", true, nil)
	return err == nil
}

func relayGlobalRequests(from, to peer) {
	for req := range from.requests {
		switch req.Type {
		case "hostkeys-00@openssh.com", "hostkeys-prove-00@openssh.com":
			// The client would file the node's keys under the bastion's name.
			_ = req.Reply(false, nil)
		case "no-more-sessions@openssh.com":
			// It could overtake the session that it follows.
			_ = req.Reply(false, nil)
		default:
			ok, reply, _ := to.SendRequest(req.Type, req.WantReply, req.Payload)
			_ = req.Reply(ok, reply)
		}
	}
}

// relayChannel opens on the other leg the channel that one leg asks for.
func (l *link) relayChannel(open ssh.NewChannel, to peer) {
	far, farRequests, err := to.OpenChannel(open.ChannelType(), open.ExtraData())
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		_ = open.Reject(refusal.Reason, refusal.Message)
		return
	}
	if err != nil {
		refuseChannel(open, l.lostMessage())
		return
	}
	near, nearRequests, err := open.Accept()
	if err != nil {
		far.Close()
		ssh.DiscardRequests(farRequests)
		return
	}
	opener, acceptor := newEnd(near, nearRequests), newEnd(far, farRequests)
	if open.ChannelType() == "session" {
		l.relaySession(opener, acceptor)
	} else {
		relayStream(opener, acceptor)
	}
}

func (l *link) lostMessage() string {
	return "lost the connection to " + l.nodeName + "; log in again"
}
