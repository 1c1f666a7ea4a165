package pxe

import (
	"context"
	"errors"
	"io"
	"os"

	"bastionctl/internal/listen"

	"github.com/pin/tftp/v3"
	"golang.org/x/sync/semaphore"
)

const (
	// TFTPPort is where firmware fetches its loader.
	TFTPPort = 69

	// The largest block in a 1500-byte packet. The library's own limit forgets
	// the TFTP header, and firmware does not reassemble fragments.
	tftpBlockSize = 1468

	// Enough for the largest cluster to start at once, each node asking twice.
	maxTransfers = 512
)

var errBusy = errors.New("too many transfers")

func (s *Server) serveTFTP(ctx context.Context) error {
	transfers := semaphore.NewWeighted(maxTransfers)
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error {
		if !transfers.TryAcquire(1) {
			return errBusy
		}
		defer transfers.Release(1)
		return s.sendByTFTP(ctx, name, to)
	}, nil)
	server.SetBlockSize(tftpBlockSize)
	server.SetTimeout(firstTimeout)
	server.SetRetries(tftpRetries)
	server.SetBackoff(tftpBackoff)
	return listen.Until(ctx, "TFTP", func() error { return server.Serve(s.tftp) }, func() {
		server.Shutdown()
		s.tftp.Close() // in case Serve had not yet taken the socket
	})
}

func (s *Server) sendByTFTP(ctx context.Context, asked string, to io.ReaderFrom) error {
	transfer, tuning := to.(tftp.OutgoingTransfer), tune(to)
	d, err := s.find(addrOf(transfer.RemoteAddr().IP), asked)
	if err != nil {
		s.cfg.Log.Debug("refusing a TFTP request", "from", transfer.RemoteAddr().IP, "file", asked)
		return err
	}
	content, err := d.Open()
	if err != nil {
		s.report(d, err)
		return errNotFound
	}
	defer content.Close()
	tuning.foldOptions()
	transfer.SetSize(d.Size)
	feed := &blocks{tuning: tuning, ctx: ctx, content: content, left: d.Size}
	if _, err = to.ReadFrom(feed); feed.left == 0 && os.IsTimeout(err) {
		err = nil // nobody sends the last acknowledgement twice
	}
	if err == nil || !feed.last.IsZero() { // UEFI asks once just for the size, and cancels before any data
		s.report(d, err)
	}
	return err
}
