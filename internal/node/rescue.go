package node

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/keys"
	"bastionctl/internal/run"
	"bastionctl/internal/wire"
)

// Rescue runs an image from a Dir in RAM, with sshd and nothing else: systemd
// and udev would assemble arrays and replay journals.
type Rescue struct {
	data
	*client
	report atomic.Pointer[wire.RescueReport]
	wanted atomic.Pointer[wire.Rescue]
}

// StartRescue calls the bastion for as long as the machine runs, and calls end once that has no more use for it.
func StartRescue(ctx context.Context, params wire.Params, log *slog.Logger, end func()) (r *Rescue, err error) {
	r = &Rescue{data: data{state: state{Params: params}}}
	if _, r.key, err = ed25519.GenerateKey(nil); err != nil {
		return nil, err
	}
	if r.client, err = newClient(params, r.key); err != nil {
		return nil, err
	}
	r.Tell("init is running")
	go func() {
		for ; ctx.Err() == nil; sleep(ctx, wire.Heartbeat) {
			var wanted wire.Rescue
			if err := r.post(ctx, wire.RescuePath+params.Node.String(), r.report.Load(), &wanted); err != nil {
				log.Warn("calling the bastion", "error", err)
			} else if old := r.wanted.Load(); wanted.Image.IsZero() || old != nil && old.Image != wanted.Image {
				end()
			} else {
				r.wanted.Store(&wanted)
			}
		}
	}()
	return r, nil
}

// Tell sets what the admin sees of the node.
func (r *Rescue) Tell(detail string) { r.report.Store(&wire.RescueReport{Detail: detail}) }

// Fetch brings the image into Dir, and returns an order that names it.
func (r *Rescue) Fetch(ctx context.Context) (wire.Order, error) {
	for r.wanted.Load() == nil && ctx.Err() == nil {
		sleep(ctx, checkStarting)
	}
	if ctx.Err() != nil {
		return wire.Order{}, ctx.Err()
	}
	order := wire.Order{Image: r.wanted.Load().Image}
	err := images.Fetcher{
		Relay: &images.Relay{Cache: Cache}, Route: &images.Route{Bastion: images.Source{Client: r.http, URL: r.url}},
		Report: func(p images.Progress) {
			r.Tell(fmt.Sprintf("fetching its image into RAM, %d%%", 100*p.Done/max(p.Total, 1)))
		},
	}.Fetch(ctx, order.Image)
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("the image is larger than the node's memory: end the rescue, and choose a smaller one with --image")
	}
	return order, err
}

// Serve lets the bastion's root in to the image, which is now the root.
func (r *Rescue) Serve(ctx context.Context) error {
	wanted := r.wanted.Load()
	_, err := r.configureOwnSSHD(ctx, 22)
	if err := errors.Join(err, unix.Sethostname([]byte(wanted.Name)), os.Mkdir(sshdRunDir, 0o755), os.Mkdir("/run/lock", 0o755), writeFiles(map[string]string{
		ownUserCAPath:      keyLine(wanted.UserCA),
		"/etc/hosts":       fmt.Sprintf("127.0.0.1 localhost\n%s bastion\n%s %s\n", r.state.Params.Bastion, r.state.Params.Address.Addr(), wanted.Name),
		"/etc/resolv.conf": fmt.Sprintf("nameserver %s\n", r.state.Params.Bastion),
		"/etc/motd":        "This system is in RAM, and no disk is mounted. To leave it: bastionctl node rescue " + wanted.Name + " --end\n",
	})); err != nil {
		return err
	}
	// A clock that is far off would have sshd refuse the certificate.
	if err := unix.Settimeofday(&unix.Timeval{Sec: wanted.Now.Unix()}); err != nil {
		return err
	}
	if err := run.Quietly(ctx, "/usr/sbin/sshd", "-f", ownSSHDConfigPath); err != nil {
		return err
	}
	r.report.Store(&wire.RescueReport{Detail: "in RAM; for a shell: bastionctl node rescue " + wanted.Name, HostKey: keys.Public(r.hostKey())})
	return nil
}
