// Package pxe boots known machines from the network. DHCP gives firmware an
// address and the name of a loader, TFTP gives it that loader (iPXE), and HTTP
// gives the loader a script, a kernel and an initramfs.
package pxe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// HTTPPort is where loaders fetch their script, kernel and initramfs.
const HTTPPort = 7080

// Config says where to listen and whom to answer.
type Config struct {
	Interface string       // the cluster's interface; no other is served
	Address   netip.Prefix // our address on it, with the network's length
	LoaderDir string       // DefaultLoaderDir if empty
	Inventory Inventory
	Log       *slog.Logger // slog.Default if nil
}

// Server holds the DHCP, TFTP and HTTP listeners.
type Server struct {
	cfg        Config
	dhcp, tftp net.PacketConn
	http       net.Listener
}

// Listen opens all listeners, or none.
func Listen(cfg Config) (*Server, error) {
	// Binding to the empty name would mean every interface, uplink included.
	if _, err := net.InterfaceByName(cfg.Interface); err != nil {
		return nil, fmt.Errorf("finding cluster interface %q (`ip link` lists the names): %w", cfg.Interface, err)
	}
	if addr := cfg.Address.Addr(); !cfg.Address.IsValid() || !addr.Is4() || addr.IsUnspecified() {
		return nil, fmt.Errorf("cluster address %s is not an IPv4 address like 10.20.0.1/24", cfg.Address)
	}
	cfg.LoaderDir = cmp.Or(cfg.LoaderDir, DefaultLoaderDir)
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	s := &Server{cfg: cfg}
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) open() (err error) {
	ctx, device := context.Background(), onDevice(s.cfg.Interface)
	// Only a wildcard socket hears broadcasts. Without SO_REUSEADDR and
	// SO_REUSEPORT it collides with any server that hears this interface too,
	// and with none that is bound to another, such as libvirt's dnsmasq.
	if s.dhcp, err = device.ListenPacket(ctx, "udp4", fmt.Sprintf(":%d", dhcpServerPort)); err != nil {
		return s.explain("DHCP", dhcpServerPort, err)
	}
	if s.tftp, err = device.ListenPacket(ctx, "udp4", s.at(tftpPort)); err != nil {
		return s.explain("TFTP", tftpPort, err)
	}
	if s.http, err = device.Listen(ctx, "tcp4", s.at(HTTPPort)); err != nil {
		return s.explain("HTTP", HTTPPort, err)
	}
	return nil
}

func (s *Server) at(port uint16) string {
	return netip.AddrPortFrom(s.cfg.Address.Addr(), port).String()
}

func (s *Server) explain(service string, port int, err error) error {
	var fix string
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		fix = fmt.Sprintf("; another program holds port %d: find it with `ss -tulpn sport = :%[1]d`, then stop it or keep it off %s",
			port, s.cfg.Interface)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		fix = fmt.Sprintf("; add the address with `ip address add %s dev %s`", s.cfg.Address, s.cfg.Interface)
	}
	return fmt.Errorf("serving %s on %s: %w%s", service, s.cfg.Interface, err, fix)
}

// onDevice makes sockets that hear one interface. An address is not enough:
// Linux accepts packets for any of its addresses on any interface.
func onDevice(name string) *net.ListenConfig {
	return &net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var bindErr error
		err := conn.Control(func(fd uintptr) { bindErr = syscall.BindToDevice(int(fd), name) })
		return cmp.Or(err, bindErr)
	}}
}

// Serve answers until ctx ends, when it returns nil, or until a listener
// fails. It closes the listeners and waits for every request in progress.
func (s *Server) Serve(ctx context.Context) error {
	defer s.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serveDHCP(ctx) })
	group.Go(func() error { return s.serveTFTP(ctx) })
	group.Go(func() error { return s.serveHTTP(ctx) })
	return group.Wait()
}

// Close releases the listeners of a server that is never served.
func (s *Server) Close() error {
	var errs []error
	for _, listener := range []io.Closer{s.dhcp, s.tftp, s.http} {
		if listener == nil {
			continue
		}
		if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// runUntil runs serve until it fails or ctx ends, and waits for stop, which
// must make it return.
func runUntil(ctx context.Context, service string, serve func() error, stop func()) error {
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

// booting finds the machine at ip, if it has something to boot.
func (s *Server) booting(ip netip.Addr) (Machine, bool) {
	machine, known := s.cfg.Inventory.ByIP(ip.Unmap())
	return machine, known && machine.Boot != nil
}
