// Package pxe boots known machines from the network. DHCP gives firmware an
// address and the name of a loader, TFTP gives it that loader (iPXE), and HTTP
// gives the loader a script, a kernel and an initramfs. For Secure Boot the
// loader is shim and GRUB, and all goes by TFTP.
package pxe

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"

	"bastionctl/internal/listen"

	"golang.org/x/sync/errgroup"
)

// HTTPPort is where loaders fetch their script, kernel and initramfs.
const HTTPPort = 7080

// Config says where to listen and whom to answer.
type Config struct {
	Interface string       // the cluster's interface; no other is served
	Address   netip.Prefix // our address on it, with the network's length
	LoaderDir string       // DefaultLoaderDir if empty
	Domain    string       // of the nodes' names
	Inventory Inventory
	Pool      Pool
	Log       *slog.Logger // slog.Default if nil
}

// Server holds the DHCP, TFTP and HTTP listeners.
type Server struct {
	cfg        Config
	dhcp, tftp *net.UDPConn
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
	at := func(service string, addr netip.Addr, port uint16) listen.Endpoint {
		return listen.Endpoint{Service: service, Interface: s.cfg.Interface, Addr: netip.AddrPortFrom(addr, port)}
	}
	// Only a wildcard socket hears broadcasts.
	if s.dhcp, err = at("DHCP", netip.IPv4Unspecified(), DHCPPort).UDP(); err != nil {
		return err
	}
	if s.tftp, err = at("TFTP", s.cfg.Address.Addr(), TFTPPort).UDP(); err != nil {
		return err
	}
	s.http, err = at("HTTP", s.cfg.Address.Addr(), HTTPPort).TCP()
	return err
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
func (s *Server) Close() {
	for _, conn := range []*net.UDPConn{s.dhcp, s.tftp} {
		if conn != nil {
			conn.Close()
		}
	}
	if s.http != nil {
		s.http.Close()
	}
}
