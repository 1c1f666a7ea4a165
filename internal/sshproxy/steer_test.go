package sshproxy

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestAClientGetsGCMIfItHasIt(t *testing.T) {
	r := newRig(t)
	for flags, want := range map[string]string{
		"":                                     "aes128-gcm@openssh.com",
		"-c aes128-ctr,aes256-gcm@openssh.com": "aes256-gcm@openssh.com",
		"-c chacha20-poly1305@openssh.com":     "chacha20-poly1305@openssh.com",
		"-o 'Ciphers=-*gcm*,chacha*'":          "aes128-ctr",
	} {
		r.expect("set -o pipefail; ssh -v "+flags+" b true 2>&1 | awk '/server->client cipher/ {print $5}'", result{stdout: want + "\n"})
	}
}

// shy sends nothing after its version until the server has made its offer.
type shy struct {
	net.Conn
	heard   int
	offered chan struct{}
}

func (c *shy) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.heard <= len(versionLine) && c.heard+n > len(versionLine) {
		close(c.offered)
	}
	c.heard += n
	return n, err
}

func (c *shy) Write(p []byte) (int, error) {
	if !strings.HasPrefix(string(p), "SSH-") {
		<-c.offered
	}
	return c.Conn.Write(p)
}

func TestAClientThatWaitsForOurOfferGetsIn(t *testing.T) {
	r := newRig(t)
	conn, err := net.Dial("tcp", r.address)
	check(t, err)
	defer conn.Close()
	config := r.clientConfig()
	config.Ciphers = []string{ssh.CipherAES256CTR}
	_, _, _, err = ssh.NewClientConn(&shy{Conn: conn, offered: make(chan struct{})}, "", config)
	check(t, err)
}

func FuzzGreetingLosesNothing(f *testing.F) {
	packet := ssh.Marshal(offer{CiphersUp: []string{ssh.CipherAES128GCM}})
	f.Add(append([]byte("SSH-2.0-x\r\n"), ssh.Marshal(struct{ Packet []byte }{append([]byte{0}, packet...)})...))
	f.Add([]byte("GET / HTTP/1.0\r\n\r\n\xff\xff"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		near, far := net.Pipe()
		go func() {
			_, _ = io.ReadFull(far, make([]byte, len(versionLine)))
			_, _ = far.Write(sent)
			far.Close()
		}()
		greeted, _ := greet(near)
		if got, _ := io.ReadAll(greeted); !bytes.Equal(got, sent) {
			t.Errorf("the library would read %q", got)
		}
	})
}
