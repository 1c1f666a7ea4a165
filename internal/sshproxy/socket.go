package sshproxy

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection tuned for SSH.
type socket struct {
	net.Conn
	raw syscall.RawConn
}

func tune(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	// Often enough to keep a NAT open, and patient enough for a laptop that is
	// carried to another room: Go's default gives up in under three minutes.
	_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: time.Minute, Count: 120})
	return &socket{Conn: conn, raw: raw}
}

// Read acknowledges at once. OpenSSH leaves Nagle's algorithm on while it logs
// in, so each delayed ACK would stall it for 40 ms. The kernel keeps clearing
// the option.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	_ = s.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	return n, err
}
