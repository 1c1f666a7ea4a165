package sshproxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The library reads and writes through 4 KiB buffers, which costs two system
// calls a packet each way. A socket gathers many packets into one call, with
// buffers that it holds only while data flows.
const (
	batchSize   = 256 << 10
	librarySize = 4 << 10
)

var batches = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, batchSize)) }}

func recycle(batch *bytes.Buffer) {
	batch.Reset()
	batches.Put(batch)
}

// socket is a TCP connection tuned for SSH.
type socket struct {
	net.Conn
	raw syscall.RawConn
	in  *bytes.Buffer // received and not yet read; nil if empty

	sending sync.Mutex // held from taking a batch until it is sent

	mu  sync.Mutex    // guards all below
	out *bytes.Buffer // written and not yet sent; nil if empty
	err error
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

func (s *socket) Read(p []byte) (int, error) {
	if s.in == nil {
		var err error
		if waitErr := s.raw.Read(func(fd uintptr) bool { err = s.receive(int(fd)); return !errors.Is(err, unix.EAGAIN) }); waitErr != nil {
			return 0, waitErr
		}
		if err != nil {
			return 0, err
		}
	}
	n, _ := s.in.Read(p)
	if s.in.Len() == 0 {
		recycle(s.in)
		s.in = nil
	}
	return n, nil
}

func (s *socket) receive(fd int) error {
	batch := batches.Get().(*bytes.Buffer)
	room := batch.AvailableBuffer()[:batchSize]
	n, err := unix.Read(fd, room)
	if n <= 0 {
		recycle(batch)
		return cmp.Or(err, io.EOF)
	}
	s.in = bytes.NewBuffer(room[:n])
	// OpenSSH leaves Nagle's algorithm on while it logs in, so each delayed ACK
	// would stall it for 40 ms. The kernel keeps clearing this option.
	if n < librarySize {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1)
	}
	return nil
}

// Write sends a small packet before it returns, and with it all before it. So a
// keystroke never waits, and since every stream ends with one, nor does Close.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	first := s.out == nil
	if first {
		s.out = batches.Get().(*bytes.Buffer)
	}
	s.out.Write(p)
	const largestPacket = 36 << 10
	full, err := s.out.Len() > batchSize-largestPacket, s.err
	s.mu.Unlock()
	if len(p) < librarySize || full || err != nil {
		return len(p), s.flush()
	}
	if first {
		go s.flush() // the next Write returns its error
	}
	return len(p), nil
}

func (s *socket) flush() error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.mu.Lock()
	batch, err := s.out, s.err
	s.out = nil
	s.mu.Unlock()
	if batch == nil {
		return err
	}
	defer recycle(batch)
	if err == nil {
		_, err = s.Conn.Write(batch.Bytes())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	return err
}
