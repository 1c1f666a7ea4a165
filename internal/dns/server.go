package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"bastionctl/internal/listen"
)

// Port is that of DNS, for both UDP and TCP.
const Port = 53

const (
	maxForwards    = 1024
	maxConnections = 256
	idleTime       = 10 * time.Second
)

// Server serves one interface.
type Server struct {
	Zone
	Upstream func() []netip.AddrPort // the servers for all other names, in order

	udp *net.UDPConn
	tcp net.Listener
}

// Listen opens both sockets, or neither.
func (s *Server) Listen(iface string) (err error) {
	at := listen.Endpoint{Service: "DNS", Interface: iface, Addr: netip.AddrPortFrom(s.Address.Addr(), Port)}
	if s.udp, err = at.UDP(); err != nil {
		return err
	}
	if s.tcp, err = at.TCP(); err != nil {
		return errors.Join(err, s.udp.Close())
	}
	return nil
}

// Serve answers until ctx ends or a socket fails, and closes both.
func (s *Server) Serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return listen.Until(ctx, "DNS", func() error { return s.serveUDP(ctx) }, func() { s.udp.Close() })
	})
	group.Go(func() error {
		return listen.Until(ctx, "DNS", func() error { return s.serveTCP(ctx) }, func() { s.tcp.Close() })
	})
	return group.Wait()
}

// serveUDP answers for the zone at once, however many questions wait for a slow upstream.
func (s *Server) serveUDP(ctx context.Context) error {
	var forwards errgroup.Group
	forwards.SetLimit(maxForwards)
	for buffer := make([]byte, maxMessage); ; {
		n, from, err := s.udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return errors.Join(err, forwards.Wait())
		}
		send := func(reply []byte) {
			if reply != nil {
				_, _ = s.udp.WriteToUDPAddrPort(reply, from) // a client that misses it asks again
			}
		}
		query := slices.Clone(buffer[:n])
		reply, final := s.answer(query, from.Addr())
		if final || !forwards.TryGo(func() error { send(s.forward(ctx, "udp", query, reply)); return nil }) {
			send(reply)
		}
	}
}

func (s *Server) serveTCP(ctx context.Context) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	for l := netutil.LimitListener(s.tcp, maxConnections); ; {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		conns.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			for s.serveQuery(ctx, conn) {
			}
		})
	}
}

func (s *Server) serveQuery(ctx context.Context, conn net.Conn) (more bool) {
	_ = conn.SetDeadline(time.Now().Add(idleTime)) // fails only if it is closed, as the read then does
	query, err := readFramed(conn)
	if err != nil {
		return false
	}
	reply, final := s.answer(query, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	if !final {
		reply = s.forward(ctx, "tcp", query, reply)
	}
	return reply != nil && conn.SetDeadline(time.Now().Add(idleTime)) == nil && writeFramed(conn, reply) == nil
}

// answer returns the reply to a query, or nil for silence. If that is not
// final, the query is for upstream, and the reply is for when that fails.
func (z Zone) answer(query []byte, from netip.Addr) (_ []byte, final bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response || !z.Address.Contains(from.Unmap()) {
		return nil, true
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, OpCode: header.OpCode, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	questions, err := parser.AllQuestions()
	switch final = true; {
	case header.OpCode != 0:
		reply.RCode = dnsmessage.RCodeNotImplemented
	case err != nil || len(questions) != 1:
		reply.RCode = dnsmessage.RCodeFormatError
	case questions[0].Class != dnsmessage.ClassINET || questions[0].Type == dnsmessage.TypeAXFR:
		reply.Questions, reply.RCode = questions, dnsmessage.RCodeRefused
	default:
		reply.Questions, reply.Additionals = questions, extensions(&parser)
		if final = z.resolve(questions[0], &reply); !final {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
	}
	packed, err := reply.Pack()
	return packed, final || err != nil
}

// extensions answers EDNS in kind. A resolver would otherwise stop using it for all names.
func extensions(parser *dnsmessage.Parser) []dnsmessage.Resource {
	if errors.Join(parser.SkipAllAnswers(), parser.SkipAllAuthorities()) != nil {
		return nil
	}
	if theirs, err := parser.AdditionalHeader(); err == nil && theirs.Type == dnsmessage.TypeOPT {
		const unfragmented = 1232
		ours := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		_ = ours.Header.SetEDNS0(unfragmented, dnsmessage.RCodeSuccess, theirs.DNSSECAllowed()) // it cannot fail
		return []dnsmessage.Resource{ours}
	}
	return nil
}
