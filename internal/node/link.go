package node

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/images"
	"bastionctl/internal/keys"
	"bastionctl/internal/wire"
)

// link keeps one connection to the bastion, for as long as it is not closed.
type link struct {
	*client
	peers   *peers
	log     *slog.Logger
	wanted  chan wire.Wanted // holds the latest
	upgrade chan *Upgrade    // the link has ended for good
	close   func()           // sends the last report, and waits

	mu      sync.Mutex // guards report and last
	last    wire.Wanted
	report  wire.Report
	changed chan struct{}
}

func startLink(ctx context.Context, d *data, stage wire.Stage, log *slog.Logger) (*link, error) {
	c, err := newClient(d.state.Params, d.key)
	if err != nil {
		return nil, err
	}
	if d.state.Adopted {
		c.enrolPath += "?" + wire.AdoptedQuery
	}
	l := &link{
		client: c, log: log, wanted: make(chan wire.Wanted, 1), upgrade: make(chan *Upgrade, 1), changed: make(chan struct{}, 1),
		report: wire.Report{Stage: stage, Boot: d.state.Boot, HostKey: keys.Public(d.hostKey()), Devices: devices(d.state.Params.MAC)},
	}
	l.tell(d.state)
	l.peers = newPeers(d.key, images.Source{Client: c.http, URL: c.url}, func(peer string, cause error) {
		l.update(func(r *wire.Report) { r.Fetch.Complaint = wire.Complaint{Peer: peer, Reason: cause.Error()} })
	})
	// The link outlives ctx, to say why the node is leaving.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	etag := d.self.ETag
	running.Go(func() { l.keepUp(ctx, etag) })
	if !d.state.Adopted {
		running.Go(func() {
			if err := l.peers.serve(ctx); err != nil {
				log.Warn("no peer can fetch from this node", "error", err)
			}
		})
	}
	l.close = func() {
		cancel()
		running.Wait()
	}
	return l, nil
}

// update changes what the node reports.
func (l *link) update(change func(*wire.Report)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.report)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// latest returns what is wanted, for those who do not wait for it to change.
func (l *link) latest() wire.Wanted {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// tell reports what the node has on record.
func (l *link) tell(s state) {
	l.update(func(r *wire.Report) { describe(r, s) })
}

func describe(r *wire.Report, s state) {
	r.Running, r.Previous, r.KexecFailed, r.Good = s.Running, s.Previous, s.NeededFirmware, s.Good.Number
	if s.Failure.Order > r.Failure.Order { // a full disk may have kept a later one off the record
		r.Failure = s.Failure
	}
}

func (l *link) keepUp(ctx context.Context, etag string) {
	for logged := ""; ctx.Err() == nil; {
		err := l.connect(ctx, etag)
		if upgrade, ok := errors.AsType[*Upgrade](err); ok {
			l.upgrade <- upgrade
			return
		}
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			l.log.Warn("no link to the bastion; trying again", "error", err)
		}
		// At random, so that nodes do not all return to a restarted bastion at once.
		sleep(ctx, 500*time.Millisecond+rand.N(1500*time.Millisecond))
	}
}

func (l *link) connect(ctx context.Context, etag string) error {
	err := l.checkVersion(ctx, etag)
	if _, unknown := errors.AsType[refusal](err); unknown {
		if err = l.enrol(ctx); err == nil {
			err = l.checkVersion(ctx, etag)
		}
	}
	if err != nil {
		return err
	}
	conn, now, err := l.openLink(ctx)
	if err != nil {
		return err
	}
	l.setClock(now)

	sending, stop := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() { l.send(sending, conn) })
	defer sender.Wait()
	defer stop()
	return wire.Receive(conn, wire.MaxWanted, func(wanted wire.Wanted) error {
		l.peers.follow(wanted)
		l.mu.Lock()
		l.last = wanted
		l.mu.Unlock()
		select {
		case <-l.wanted:
		default:
		}
		l.wanted <- wanted
		return nil
	})
}

// send reports on every change and as a heartbeat, and once more before it closes conn.
func (l *link) send(ctx context.Context, conn io.WriteCloser) {
	defer conn.Close()
	for out := json.NewEncoder(conn); ; {
		last := ctx.Err() != nil
		l.mu.Lock()
		report := l.report
		l.mu.Unlock()
		report.Log = bootLines()
		if out.Encode(report) != nil || last {
			return
		}
		sleep(ctx, 50*time.Millisecond) // progress changes far more often than it is worth telling
		select {
		case <-ctx.Done():
		case <-l.changed:
		case <-time.After(wire.Heartbeat):
		}
	}
}

// setClock corrects a clock that is so far off that sshd would reject certificates.
func (l *link) setClock(now time.Time) {
	if off := time.Since(now); off.Abs() > time.Minute {
		l.log.Warn("setting the clock to the bastion's", "off", off, "error", unix.Settimeofday(&unix.Timeval{Sec: now.Unix()}))
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
