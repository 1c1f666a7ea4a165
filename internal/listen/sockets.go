package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Socket is one of this host's that waits for anyone.
type Socket struct {
	Protocol string // "tcp" or "udp"
	Addr     netip.AddrPort
	Device   string // empty unless it is bound to one
	inode    uint32
}

// Sockets asks sock_diag, because /proc/net does not show a socket's device.
func Sockets(protocol string) (found []Socket, _ error) {
	list, waiting := netlink.SocketDiagTCP, uint8(netlink.TCP_LISTEN)
	if protocol == "udp" {
		list, waiting = netlink.SocketDiagUDP, netlink.TCP_CLOSE // which here means unconnected
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := list(family)
		// IPv6 may be switched off, and a socket that comes or goes interrupts the list.
		if err != nil && family == unix.AF_INET && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("listing this host's open ports: %w", err)
		}
		for _, socket := range sockets {
			if socket.State != waiting {
				continue
			}
			addr, _ := netip.AddrFromSlice(socket.ID.Source)
			s := Socket{Protocol: protocol, Addr: netip.AddrPortFrom(addr.Unmap(), socket.ID.SourcePort), inode: socket.INode}
			if device, err := net.InterfaceByIndex(int(socket.ID.Interface)); err == nil {
				s.Device = device.Name
			}
			found = append(found, s)
		}
	}
	return found, nil
}

// Program is a process, or zero for one that cannot be seen.
type Program struct{ Name, PID string }

func (p Program) String() string {
	if p.PID == "" {
		return "another program"
	}
	return fmt.Sprintf("%q (pid %s)", p.Name, p.PID)
}

// Holder returns the program whose socket is in the endpoint's way, if one is.
func (e Endpoint) Holder(protocol string) (holder Program, held bool) {
	sockets, _ := Sockets(protocol) // then nothing can be told
	for _, s := range sockets {
		ours, theirs := e.Addr.Addr(), s.Addr.Addr()
		overlap := theirs == ours || theirs.IsUnspecified() || ours.IsUnspecified() && theirs.Is4()
		if overlap && s.Addr.Port() == e.Addr.Port() && (s.Device == "" || s.Device == e.Interface) {
			return s.owner(), true
		}
	}
	return Program{}, false
}

// owner prefers any process to the first, which may hold a socket for a unit,
// and to one that was started as /proc/self/exe.
func (s Socket) owner() (p Program) {
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // fails only on a bad pattern
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); target == fmt.Sprintf("socket:[%d]", s.inode) && (p.PID == "" || p.PID == "1" || p.Name == "exe") {
			dir := filepath.Dir(filepath.Dir(descriptor))
			name, _ := os.ReadFile(dir + "/comm")
			p = Program{strings.TrimSpace(string(name)), filepath.Base(dir)}
		}
	}
	return p
}
