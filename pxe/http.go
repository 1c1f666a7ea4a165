package pxe

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"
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
	return runUntil(ctx, "HTTP", func() error { return server.Serve(s.http) }, func() { server.Close() })
}

// serveBootFile knows a machine by its address, so all use the same URLs.
func (s *Server) serveBootFile(w http.ResponseWriter, r *http.Request) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	machine, booting := s.booting(peer.Addr())
	if !booting || r.Method != http.MethodGet {
		http.NotFound(w, r)
		return
	}
	var err error
	switch r.URL.Path {
	case "/" + scriptName:
		err = sendScript(w, s.cfg.Address.Addr(), machine.Boot.Args)
	case "/" + kernelName:
		if err = sendFile(w, machine.Boot.Kernel); err == nil {
			s.cfg.Inventory.Observe(machine.Name, Kernel, "")
		}
	case "/" + initrdName:
		if err = sendFile(w, machine.Boot.Initrd); err == nil {
			s.cfg.Inventory.Observe(machine.Name, Initrd, "")
		}
	default:
		http.NotFound(w, r)
	}
	if err != nil {
		s.cfg.Log.Warn("sending a boot file", "node", machine.Name, "file", r.URL.Path, "err", err)
		s.cfg.Inventory.Observe(machine.Name, Failed, err.Error())
	}
}

func sendScript(w http.ResponseWriter, server netip.Addr, args []string) error {
	text, err := script(server, args)
	if err != nil {
		text = giveUpScript
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	_, writeErr := io.WriteString(w, text)
	return cmp.Or(err, writeErr)
}

// sendFile states the length, which lets iPXE allocate once and notice a
// download that is cut short.
func sendFile(w http.ResponseWriter, file File) error {
	content, err := file.Open()
	if err != nil {
		http.Error(w, "boot file unavailable", http.StatusServiceUnavailable)
		return err
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(file.Size, 10))
	_, err = io.CopyN(w, content, file.Size)
	return err
}
