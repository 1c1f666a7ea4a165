package images

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// peerPatience is how long a peer may be silent, or not yet ready to serve.
	peerPatience = 4 * time.Second
	// bastionPatience allows for a disk that is busy with people's work.
	bastionPatience = time.Minute
)

var (
	errLacking    = errors.New("it lacks the image, or a part of it")
	errWrongBytes = errors.New("it sent wrong bytes")
	errSilent     = errors.New("it stopped sending")
)

// diskError is a failure of this node, which no other source would mend.
type diskError struct{ error }

func (e diskError) Unwrap() error { return e.error }

// download gets pieces by whichever source the route names at each moment.
func (a *assembly) download(ctx context.Context, pieces []Piece) error {
	for failing := (time.Time{}); ; {
		if pieces = slices.DeleteFunc(pieces, func(p Piece) bool { return a.offer.has(p.Hash) }); len(pieces) == 0 {
			return nil
		}
		for a.Route.paused() {
			time.Sleep(10 * time.Millisecond)
		}
		source, routed, cancel := a.Route.next(ctx)
		err := a.pull(routed, source, pieces)
		rerouted := routed.Err() != nil
		cancel()
		if failing.IsZero() || a.offer.has(pieces[0].Hash) {
			failing = time.Now()
		}
		switch {
		case errors.As(err, new(diskError)) || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case err == nil || rerouted:
			failing = time.Time{}
		case source.Peer == "":
			return blameStore(err)
		case errors.Is(err, errWrongBytes) || errors.Is(err, errSilent) || time.Since(failing) > peerPatience:
			a.Route.reject(source, err)
		default:
			time.Sleep(50 * time.Millisecond) // it may not have begun, or have just finished
		}
	}
}

// blameStore explains the bastion's failures: TLS keeps the wire from causing these.
func blameStore(err error) error {
	if errors.Is(err, errLacking) || errors.Is(err, errWrongBytes) {
		return fmt.Errorf("the image is %w", ErrDamaged)
	}
	return err
}

// pull takes pieces from one source until it has them all, or anything fails.
func (a *assembly) pull(ctx context.Context, source Source, pieces []Piece) (err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	p := &pull{assembly: a, source: source, patience: peerPatience}
	if source.Peer == "" {
		p.patience = bastionPatience
	}
	p.silence = time.AfterFunc(p.patience, func() { stop(errSilent) })
	defer p.silence.Stop()
	p.checks, ctx = errgroup.WithContext(ctx)
	p.checks.SetLimit(2 * workers())
	for batch := range slices.Chunk(pieces, piecesPerRequest) {
		if err = p.request(ctx, batch); err != nil {
			err = cmp.Or(context.Cause(ctx), err)
			break
		}
	}
	return cmp.Or(p.checks.Wait(), err)
}

type pull struct {
	*assembly
	source   Source
	patience time.Duration
	silence  *time.Timer // runs only while the source is being waited for
	checks   *errgroup.Group
}

func (p *pull) request(ctx context.Context, pieces []Piece) error {
	var hashes []byte
	for _, piece := range pieces {
		hashes = append(hashes, piece.Hash[:]...)
	}
	p.silence.Reset(p.patience)
	body, err := p.source.request(ctx, http.MethodPost, p.offer.id, hashes)
	if err != nil {
		return err
	}
	defer body.Close()
	for _, piece := range pieces {
		f := p.offer.frame(piece.Hash)
		if err := p.receive(ctx, body, f); err != nil {
			f.withdraw()
			return err
		}
		p.checks.Go(func() error { return p.accept(piece, f) })
	}
	return nil
}

func (p *pull) receive(ctx context.Context, body io.Reader, f *frame) error {
	for size, fed := 0, time.Now(); ; {
		p.silence.Reset(p.patience)
		head, part, err := readRecord(body)
		p.silence.Stop()
		switch size += len(part); {
		case err != nil:
			return err
		case size > len(buffer{}):
			return errWrongBytes
		case head == markEnd && size == 0:
			return errLacking
		case head == markEnd:
			return nil
		case head == markWithdrawn:
			f.withdraw()
			size = 0
		case head == markWaiting && time.Since(fed) > bastionPatience:
			return errSilent // it is alive, but its disk may not be
		case head != markWaiting:
			fed = time.Now()
			f.add(part)
			p.advance(func(progress *Progress) { progress.Received += int64(len(part)) })
			if err := p.limiter.WaitN(ctx, len(part)); err != nil {
				return err
			}
		}
	}
}

func readRecord(r io.Reader) (head uint32, part []byte, err error) {
	switch err = binary.Read(r, binary.BigEndian, &head); {
	case err != nil || head == markEnd || head == markWithdrawn:
	case head > partSize:
		err = errWrongBytes
	default:
		part = make([]byte, head)
		_, err = io.ReadFull(r, part)
	}
	return head, part, err
}

// accept checks a frame against its hash before anything is written.
func (a *assembly) accept(piece Piece, f *frame) error {
	joined, scratch := buffers.Get().(*buffer), buffers.Get().(*buffer)
	defer buffers.Put(joined)
	defer buffers.Put(scratch)
	compressed := joined[:0]
	for _, part := range f.now().parts {
		compressed = append(compressed, part...)
	}
	data, err := piece.unpack(compressed, scratch)
	if err != nil {
		f.withdraw()
		return errWrongBytes
	}
	if err := a.put(piece, data, a.targets[piece.Hash]); err != nil {
		return diskError{err}
	}
	a.offer.received(piece.Hash, f)
	a.advance(func(progress *Progress) { progress.Missing -= int64(piece.Size) })
	return nil
}
