package pxe

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"bastionctl/internal/listen"
)

func (s *Server) serveHTTP(ctx context.Context) error {
	var conns sync.WaitGroup // closing an http.Server does not wait for its handlers
	defer conns.Wait()
	server := &http.Server{
		Handler:      http.HandlerFunc(s.serveBootFile),
		ReadTimeout:  time.Minute,
		WriteTimeout: 15 * time.Minute, // a whole cluster may be sharing the link
		ErrorLog:     slog.NewLogLogger(s.cfg.Log.Handler(), slog.LevelWarn),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				conns.Add(1)
			case http.StateClosed:
				conns.Done()
			}
		},
	}
	return listen.Until(ctx, "HTTP", func() error { return server.Serve(s.http) }, func() { server.Close() })
}

// serveBootFile states the length, which lets iPXE allocate once and notice a
// download that is cut short. UEFI asks for it first, with HEAD.
func (s *Server) serveBootFile(w http.ResponseWriter, r *http.Request) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	d, err := s.find(peer.Addr(), r.URL.Path)
	if err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		http.NotFound(w, r)
		return
	}
	content, err := d.Open()
	if err != nil {
		http.Error(w, "boot file unavailable", http.StatusServiceUnavailable)
		s.report(d, err)
		return
	}
	defer content.Close()
	w.Header().Set("Content-Length", strconv.FormatInt(d.Size, 10))
	if w.Header().Set("Content-Type", "application/octet-stream"); d.name == uefiLoader {
		w.Header().Set("Content-Type", "application/efi")
	}
	if r.Method == http.MethodGet {
		_, err = io.CopyN(w, content, d.Size)
		s.report(d, err)
	}
}
