package sshproxy

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
)

// The library queues a channel's data and its requests apart, and so loses
// their order. This file puts back as much of it as the two sides rely on.

// end is one side of a relayed channel.
type end struct {
	ssh.Channel
	requests    <-chan *ssh.Request
	replying    sync.Mutex // held while this side waits for a reply, which a close must not overtake
	hasTerminal atomic.Bool
}

func newEnd(channel ssh.Channel, requests <-chan *ssh.Request) *end {
	return &end{Channel: channel, requests: requests}
}

// relayStream relays a forwarded port, agent or display.
func relayStream(a, b *end) {
	var wg sync.WaitGroup
	wg.Go(func() { relayOneWay(a, b, nil, func(<-chan bool) { copyData(a, b) }) })
	relayOneWay(b, a, nil, func(<-chan bool) { copyData(b, a) })
	wg.Wait()
}

// relaySession relays a shell, a command or a subsystem.
func (l *link) relaySession(client, node *end) {
	var wg sync.WaitGroup
	wg.Go(func() {
		relayOneWay(client, node, startsProgram, func(started <-chan bool) {
			// sshd loses an EOF that comes before the program.
			<-started
			copyData(client, node)
		})
	})
	relayOneWay(node, client, endsProgram, func(exited <-chan bool) {
		copyData(node, client)
		// A client may close on EOF, and the library would confirm that at
		// once. So EOF waits for the exit status, which would else be lost.
		if !<-exited && !l.nodeAnswers() {
			fail(client, l.lostMessage(), client.hasTerminal.Load())
		}
	})
	wg.Wait()
}

func startsProgram(request string) bool {
	return slices.Contains([]string{"shell", "exec", "subsystem"}, request)
}

func endsProgram(request string) bool { return request == "exit-status" || request == "exit-signal" }

// relayOneWay passes on all that from sends: its requests, and meanwhile its
// data by way of send; then its EOF; and last its close. Send is told true once
// an awaited request has been passed on, or false if from closed without one.
func relayOneWay(from, to *end, awaited func(request string) bool, send func(seen <-chan bool)) {
	seen := make(chan bool, 1)
	var data sync.WaitGroup
	data.Go(func() {
		send(seen)
		_ = to.CloseWrite()
	})
	for req := range from.requests {
		from.forward(req, to)
		if awaited != nil && awaited(req.Type) {
			seen <- true
			awaited = nil
		}
	}
	close(seen)
	data.Wait()
	to.replying.Lock()
	defer to.replying.Unlock()
	to.Close()
}

func (e *end) forward(req *ssh.Request, to *end) {
	e.replying.Lock()
	defer e.replying.Unlock()
	ok, _ := to.SendRequest(req.Type, req.WantReply, req.Payload)
	if req.Type == "pty-req" {
		e.hasTerminal.Store(true)
	}
	_ = req.Reply(ok, nil)
}

// copyData copies both streams side by side, since they share one window.
func copyData(from, to ssh.Channel) {
	var stderr sync.WaitGroup
	stderr.Go(func() { pour(from.Stderr(), to.Stderr()) })
	pour(from, to)
	stderr.Wait()
}

// pour reads on after a failed write, so that the sender is not left blocked.
func pour(from io.Reader, to io.Writer) {
	if _, err := io.Copy(to, from); err != nil {
		_, _ = io.Copy(io.Discard, from)
	}
}
