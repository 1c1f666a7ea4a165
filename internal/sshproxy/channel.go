package sshproxy

import (
	"errors"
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
	greeting    func() string // what to tell this side as its program starts, if anything
}

func newEnd(channel ssh.Channel, requests <-chan *ssh.Request) *end {
	return &end{Channel: channel, requests: requests}
}

// relayChannel opens on the other leg the channel that one leg asks for.
func (u *upstream) relayChannel(open ssh.NewChannel, details []byte, to peer) {
	far, farRequests, err := to.OpenChannel(open.ChannelType(), details)
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		_ = open.Reject(refusal.Reason, refusal.Message)
		return
	}
	if err != nil {
		refuseChannel(open, u.lost().Error())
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
		u.relaySession(opener, acceptor)
		return
	}
	u.streams.RLock()
	defer u.streams.RUnlock()
	relayStream(opener, acceptor)
}

// relayStream relays a forwarded port, agent or display.
func relayStream(a, b *end) {
	var wg sync.WaitGroup
	wg.Go(func() { relayOneWay(a, b, nil, func(<-chan bool) { copyData(a, b) }) })
	relayOneWay(b, a, nil, func(<-chan bool) { copyData(b, a) })
	wg.Wait()
}

// relaySession relays a shell, a command or a subsystem.
func (u *upstream) relaySession(client, node *end) {
	client.greeting = u.takeNotice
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
		if !<-exited && !u.answers() {
			fail(client, u.lost().Error(), client.hasTerminal.Load())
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
	if e.greeting != nil && startsProgram(req.Type) {
		if text := e.greeting(); text != "" {
			tell(e, text, e.hasTerminal.Load())
		}
	}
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
// Its buffer grows with the traffic, since most streams carry next to none.
func pour(from io.Reader, to io.Writer) {
	const smallest, bulk, largest = 256, 32 << 10, 256 << 10
	for buffer := make([]byte, smallest); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				to = io.Discard
			}
		}
		if err != nil {
			return
		}
		if n == len(buffer) && n < largest {
			buffer = make([]byte, 4*n)
		}
		if n >= bulk {
			relaxCollector()
		}
	}
}
