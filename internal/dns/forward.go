package dns

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	maxMessage = 1<<16 - 1
	// stagger is how long a server has before the next is asked as well.
	stagger     = 400 * time.Millisecond
	forwardTime = 5 * time.Second
)

// forward passes a query on unchanged, and returns the first useful answer, or else failure.
func (s *Server) forward(ctx context.Context, network string, query, failure []byte) []byte {
	ctx, cancel := context.WithTimeout(ctx, forwardTime)
	defer cancel()
	servers := s.Upstream()
	answers := make(chan []byte, len(servers))
	for pending := 0; pending+len(servers) > 0; {
		var next <-chan time.Time
		if len(servers) > 0 {
			go func(server netip.AddrPort) { answers <- exchange(ctx, network, server, query) }(servers[0])
			servers, pending, next = servers[1:], pending+1, time.After(stagger)
		}
		select {
		case <-next:
		case answer := <-answers:
			if pending--; useful(answer) {
				return answer
			}
		}
	}
	return failure
}

func useful(answer []byte) bool {
	header, err := new(dnsmessage.Parser).Start(answer)
	return err == nil && header.RCode != dnsmessage.RCodeServerFailure && header.RCode != dnsmessage.RCodeRefused
}

// exchange returns nothing if the server does not answer. Each has a socket, and so a random port, of its own.
func exchange(ctx context.Context, network string, server netip.AddrPort, query []byte) []byte {
	conn, err := new(net.Dialer).DialContext(ctx, network, server.String())
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if network == "tcp" {
		_ = writeFramed(conn, query) // the read then fails too
		answer, _ := readFramed(conn)
		return answer
	}
	const id, largest = 2, 4096 // that any client offers to take
	if _, err := conn.Write(query); err != nil {
		return nil
	}
	for answer := make([]byte, largest); ; {
		if n, err := conn.Read(answer); err != nil || bytes.HasPrefix(answer[:n], query[:id]) {
			return answer[:n]
		}
	}
}

func writeFramed(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

func readFramed(r io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(r, message); err != nil {
		return nil, err
	}
	return message, nil
}

// Resolver is what a resolv.conf says.
type Resolver struct {
	Servers []netip.Addr
	Search  []string
}

// ReadResolver takes a file that is missing for one that is empty.
func ReadResolver(path string) (r Resolver) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "search" || fields[0] == "domain":
			r.Search = fields[1:]
		case fields[0] == "nameserver":
			if ip, err := netip.ParseAddr(fields[1]); err == nil {
				r.Servers = append(r.Servers, ip)
			}
		}
	}
	return r
}
