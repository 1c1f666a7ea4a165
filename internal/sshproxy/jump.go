package sshproxy

import (
	"context"
	"io"
	"net"
	"sync"

	"golang.org/x/crypto/ssh"
)

// jump serves `ssh -J bastion NODE`. The inner connection ends here as well, as
// USER+NODE would. So the same keys, options, draining and audit apply to it,
// nodes need hold no user's keys, and no reimage can change the host key.
func (l *link) jump(ctx context.Context, open ssh.NewChannel, node string) {
	l.jumps.Add(1)
	defer l.jumps.Add(-1)
	channel, requests, err := open.Accept()
	if err != nil {
		return
	}
	near, far := net.Pipe()
	var wg sync.WaitGroup
	wg.Go(func() { ssh.DiscardRequests(requests) })
	wg.Go(func() { pour(channel.Stderr(), io.Discard) })
	wg.Go(func() { pour(channel, near); near.Close() })
	wg.Go(func() { pour(near, channel); channel.Close() })
	l.handle(ctx, far, l.login.From, node)
	wg.Wait()
}
