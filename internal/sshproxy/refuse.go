package sshproxy

import (
	"io"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"
)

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
	tell(session, reason, terminal)
	_, _ = session.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{255}))
}

// tell writes to stderr, never to stdout, which may be carrying a file.
func tell(session ssh.Channel, text string, terminal bool) {
	newline := "\n"
	if terminal {
		newline = "\r\n" // the client's terminal is in raw mode
	}
	_, _ = io.WriteString(session.Stderr(), notice(text)+newline)
}

// notice makes one line of reason, with nothing in it that could steer a terminal.
func notice(reason string) string {
	return "bastion: " + strings.Join(strings.FieldsFunc(reason, unicode.IsControl), " ")
}
