package sshproxy

import (
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
)

// turnAway answers whatever the client asks for with the reason, until it hangs
// up or has had its time.
func turnAway(client peer, reason string, linger time.Duration) {
	defer time.AfterFunc(linger, func() { client.Close() }).Stop()
	var wg sync.WaitGroup
	wg.Go(func() { ssh.DiscardRequests(client.requests) })
	for open := range client.channels {
		wg.Go(func() { refuseChannel(open, reason) })
	}
	wg.Wait()
}

// refuseChannel lets a session begin and then fails it: that is the one way to
// get a line onto the stderr of every client, however quiet it is set to be.
func refuseChannel(open ssh.NewChannel, reason string) {
	if open.ChannelType() != "session" {
		_ = open.Reject(ssh.ConnectionFailed, notice(reason))
		return
	}
	session, requests, err := open.Accept()
	if err != nil {
		return
	}
	terminal := false
	for req := range requests {
		_ = req.Reply(true, nil)
		terminal = terminal || req.Type == "pty-req"
		if startsProgram(req.Type) {
			fail(session, reason, terminal)
			_ = session.CloseWrite()
			session.Close()
		}
	}
}

// fail reports the reason on stderr, with the status that ssh gives its own failures.
func fail(session ssh.Channel, reason string, terminal bool) {
	newline := "\n"
	if terminal {
		newline = "\r\n" // the client's terminal is in raw mode
	}
	_, _ = io.WriteString(session.Stderr(), notice(reason)+newline)
	_, _ = session.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{255}))
}

// notice makes one line of reason, with nothing in it that could steer a terminal.
func notice(reason string) string {
	return "bastion: " + strings.Join(strings.FieldsFunc(reason, unicode.IsControl), " ")
}
