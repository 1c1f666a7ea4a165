// Package listen opens sockets on one interface, and finds who else listens on this host.
package listen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// Endpoint is where a service listens. An address alone would not keep it off
// the uplink: Linux accepts packets for any of its addresses on any interface.
type Endpoint struct {
	Service   string // for messages
	Interface string
	Addr      netip.AddrPort
	Shared    bool // with a server that starts later, and would do as well
}

// UDP opens the endpoint's socket. Unless it is shared, it
// collides with any server that hears the interface too, and with none that is
// bound to another, such as libvirt's dnsmasq.
func (e Endpoint) UDP() (*net.UDPConn, error) {
	conn, err := e.config().ListenPacket(context.Background(), "udp4", e.Addr.String())
	if err != nil {
		return nil, e.explain("udp", err)
	}
	return conn.(*net.UDPConn), nil
}

// TCP opens the endpoint's listener.
func (e Endpoint) TCP() (net.Listener, error) {
	l, err := e.config().Listen(context.Background(), "tcp4", e.Addr.String())
	if err != nil {
		return nil, e.explain("tcp", err)
	}
	return l, nil
}

func (e Endpoint) config() *net.ListenConfig {
	return &net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var bindErr error
		err := conn.Control(func(fd uintptr) {
			if bindErr = syscall.BindToDevice(int(fd), e.Interface); bindErr == nil && e.Shared {
				bindErr = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
			}
		})
		return cmp.Or(err, bindErr)
	}}
}

// ErrHeld is part of the error for a port that another program has.
var ErrHeld = errors.New("holds port")

func (e Endpoint) explain(protocol string, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		holder, _ := e.Holder(protocol)
		err = fmt.Errorf("%s %w %d: stop it, or keep it off %s", holder, ErrHeld, e.Addr.Port(), e.Interface)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		err = fmt.Errorf("the interface lacks the address %s: %w", e.Addr.Addr(), err)
	}
	return fmt.Errorf("serving %s on %s: %w", e.Service, e.Interface, err)
}

// Until runs serve until it fails or ctx ends, and waits for stop, which must make it return.
func Until(ctx context.Context, service string, serve func() error, stop func()) error {
	stopped := make(chan struct{})
	serving, cancel := context.WithCancel(ctx)
	context.AfterFunc(serving, func() { stop(); close(stopped) })
	err := serve()
	cancel()
	<-stopped
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("serving %s: %w", service, err)
	}
	return nil
}

// GrowBuffers sets a socket's buffers past the system's limit, if this process may.
func GrowBuffers(conn *net.UDPConn, size int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, size)
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUFFORCE, size)
		})
	}
}
