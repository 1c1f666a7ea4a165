package pxe

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// gather is how long requests are left to queue once all are answered. Waking
// for each one would cost more than answering it.
const gather = time.Millisecond

// socket is a UDP socket outside Go's poller, which wakes a thread for every packet.
type socket struct {
	fd     int
	source []byte
}

// takeOver closes conn. Answers come from source, since the kernel could prefer another address of the interface.
func takeOver(conn *net.UDPConn, source netip.Addr) (s socket, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return s, err
	}
	s.source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: source.As4()})
	controlErr := raw.Control(func(fd uintptr) {
		if err = unix.SetNonblock(int(fd), false); err == nil {
			s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	return s, errors.Join(controlErr, err)
}

// receive returns an empty packet after interrupt.
func (s socket) receive(buffer []byte) ([]byte, error) {
	for flags := unix.MSG_DONTWAIT; ; flags = 0 {
		switch n, _, err := unix.Recvfrom(s.fd, buffer, flags); {
		case err == nil:
			return buffer[:n], nil
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			return nil, os.NewSyscallError("recvfrom", err)
		}
		time.Sleep(gather)
	}
}

// send drops the packet if the kernel has no room for it.
func (s socket) send(packet []byte, to netip.AddrPort) error {
	return unix.Sendmsg(s.fd, packet, s.source, &unix.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}, unix.MSG_DONTWAIT)
}

// interrupt works although Linux complains that the socket is not connected.
func (s socket) interrupt() { _ = unix.Shutdown(s.fd, unix.SHUT_RD) }

func (s socket) close() { unix.Close(s.fd) }
