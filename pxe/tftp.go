package pxe

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/pin/tftp/v3"
	"golang.org/x/sync/semaphore"
)

const (
	tftpPort = 69

	// The largest block in a 1500-byte packet. The library's own limit forgets
	// the TFTP header, and firmware does not reassemble fragments.
	tftpBlockSize = 1468

	// Enough for the largest cluster to start at once, each node asking twice.
	maxTransfers = 512
)

// The text of these goes to the client, so it names no path of ours.
var (
	errNotFound = errors.New("file not found")
	errBusy     = errors.New("too many transfers")
)

func (s *Server) serveTFTP(ctx context.Context) error {
	transfers := semaphore.NewWeighted(maxTransfers)
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error {
		if !transfers.TryAcquire(1) {
			return errBusy
		}
		defer transfers.Release(1)
		return s.sendLoader(ctx, name, to)
	}, nil)
	server.SetBlockSize(tftpBlockSize)
	// By default one lost packet costs over five seconds.
	server.SetTimeout(time.Second)
	server.SetBackoff(func(int) time.Duration { return 0 })
	return runUntil(ctx, "TFTP", func() error { return server.Serve(s.tftp) }, func() {
		server.Shutdown()
		s.tftp.Close() // in case Serve had not yet taken the socket
	})
}

func (s *Server) sendLoader(ctx context.Context, asked string, to io.ReaderFrom) error {
	transfer := to.(tftp.OutgoingTransfer)
	peer := transfer.RemoteAddr()
	ip, _ := netip.AddrFromSlice(peer.IP)
	machine, booting := s.booting(ip)
	name, isLoader := loaderName(asked)
	if !booting || !isLoader {
		s.cfg.Log.Debug("refusing a TFTP request", "from", ip, "file", asked)
		return errNotFound
	}
	loader, err := os.ReadFile(filepath.Join(s.cfg.LoaderDir, name))
	if err != nil {
		s.cfg.Log.Error("reading the boot loader; install it with `apt install ipxe`", "err", err)
		return errNotFound
	}
	transfer.SetSize(int64(len(loader)))
	sent, err := to.ReadFrom(cancelable{ctx, bytes.NewReader(loader)})
	switch {
	case err == nil:
		s.cfg.Inventory.Observe(machine.Name, Loader, name)
	case sent > 0: // UEFI asks once just for the size, and cancels before any data
		s.cfg.Log.Warn("sending the boot loader", "node", machine.Name, "err", err)
	}
	return err
}

// loaderName finds the loader that a request means. Firmware adds slashes of
// either kind, and some reads past the end of the name into a 0xff.
func loaderName(asked string) (name string, ok bool) {
	if junk := strings.IndexFunc(asked, unprintable); junk >= 0 {
		asked = asked[:junk]
	}
	name = strings.TrimPrefix(path.Clean(strings.ReplaceAll(asked, `\`, "/")), "/")
	return name, name == biosLoader || name == uefiLoader
}

func unprintable(r rune) bool { return r <= ' ' || r > '~' }

// cancelable ends a transfer with its context, so that a slow client cannot
// hold up a shutdown.
type cancelable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancelable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
