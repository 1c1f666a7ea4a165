package sshproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/cpu"
)

// The client's order of ciphers decides, and most put ChaCha20 first, which
// costs us several times what AES-GCM does. The client's list travels in the
// clear, so we read it before we send ours, and offer GCM alone if it is there.

// offerWait is for the few clients that send their list only after the server's.
const offerWait = time.Second

// offer is the start of SSH_MSG_KEXINIT (RFC 4253, 7.1).
type offer struct {
	Cookie                 [16]byte `sshtype:"20"`
	KeyExchanges, HostKeys []string
	CiphersUp, CiphersDown []string
	Rest                   []byte `ssh:"rest"`
}

// steer returns the ciphers to offer to a client.
func steer(ours []string, theirs offer) []string {
	gcm := []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM}
	isGCM := func(cipher string) bool { return slices.Contains(gcm, cipher) }
	if cpu.X86.HasAES && slices.ContainsFunc(theirs.CiphersUp, isGCM) && slices.ContainsFunc(theirs.CiphersDown, isGCM) {
		return gcm
	}
	return ours
}

// greet sends our version and reads the client's offer, if it can. To the
// library, the connection that it returns is as new.
func greet(conn net.Conn) (net.Conn, offer) {
	var heard bytes.Buffer
	var theirs offer
	if _, err := io.WriteString(conn, versionLine); err == nil {
		in := bufio.NewReader(io.TeeReader(conn, &heard))
		if _, err := in.ReadSlice('\n'); err == nil && conn.SetReadDeadline(time.Now().Add(offerWait)) == nil {
			theirs = readOffer(in)
			_ = conn.SetReadDeadline(time.Time{}) // on a closed connection, the library will say so
		}
	}
	return &greetedConn{Conn: conn, in: io.MultiReader(bytes.NewReader(heard.Bytes()), conn), sent: len(versionLine)}, theirs
}

// readOffer returns the zero offer for a packet that is none. It is for the library to complain.
func readOffer(in io.Reader) offer {
	const maxPacket = 35000 // RFC 4253, 6.1
	var length uint32
	if binary.Read(in, binary.BigEndian, &length) != nil || length < 2 || length > maxPacket {
		return offer{}
	}
	var o offer
	packet := make([]byte, length)
	if _, err := io.ReadFull(in, packet); err != nil || ssh.Unmarshal(packet[1:], &o) != nil {
		return offer{}
	}
	return o
}

type greetedConn struct {
	net.Conn
	in   io.Reader
	sent int // bytes that went out before the library wrote them
}

func (c *greetedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c *greetedConn) Write(p []byte) (int, error) {
	if c.sent == 0 {
		return c.Conn.Write(p)
	}
	skipped := min(c.sent, len(p))
	if c.sent -= skipped; skipped == len(p) {
		return skipped, nil
	}
	n, err := c.Conn.Write(p[skipped:])
	return skipped + n, err
}
