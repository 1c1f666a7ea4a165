package images

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"bastionctl/test/tinyroot"
)

// tap is a server's side of a response, which a test can count, spoil or stop.
type tap struct {
	http.ResponseWriter
	before func(body []byte)
}

func (t tap) Write(body []byte) (int, error) {
	body = bytes.Clone(body)
	t.before(body)
	return t.ResponseWriter.Write(body)
}

func (t tap) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func serveThrough(t *testing.T, name string, handler http.Handler, before func(r *http.Request, body []byte)) Source {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(tap{w, func(body []byte) { before(r, body) }}, r)
	}))
	t.Cleanup(server.Close)
	return Source{Peer: name, Client: server.Client(), URL: server.URL}
}

// line fetches an image on three nodes at once, each from the one before. What
// the first sends passes through fault, with the count of its bytes so far.
func line(tt *testing.T, fault func(r *http.Request, body []byte, sent int64)) (fromBastion int64, complaints string) {
	store := newStore(tt)
	d := add(tt, store, tinyroot.Tar(bulky()))
	var bastionSent, firstSent atomic.Int64
	bastion := serveThrough(tt, "", store.Handler(), func(_ *http.Request, body []byte) { bastionSent.Add(int64(len(body))) })
	var fetching sync.WaitGroup
	var mu sync.Mutex
	var source Source
	for _, name := range []string{"first", "second", "third"} {
		t := transfer{tt, store, bastion, Cache(tt.TempDir())}
		f := t.fetcher(func(Progress) {})
		f.Route.Complain = func(peer string, cause error) {
			mu.Lock()
			defer mu.Unlock()
			complaints += peer + ": " + cause.Error()
		}
		f.Route.Follow(source)
		source = serveThrough(tt, name, f.Relay.Handler(), func(r *http.Request, body []byte) {
			if name == "first" {
				fault(r, body, firstSent.Add(int64(len(body))))
			}
		})
		fetching.Go(func() {
			if err := f.Fetch(tt.Context(), d.ID); err != nil {
				tt.Errorf("%s: %v", name, err)
			}
		})
		defer t.holds(d)
	}
	fetching.Wait()
	return bastionSent.Load(), complaints
}

func TestALineTakesOneCopyFromTheBastion(t *testing.T) {
	if sent, complaints := line(t, func(*http.Request, []byte, int64) {}); sent > bulk*1.05 || complaints != "" {
		t.Errorf("the bastion sent %d bytes, and the nodes say %q", sent, complaints)
	}
}

func TestABadPeerIsLeftAndAloneIsBlamed(t *testing.T) {
	for want, fault := range map[string]func(*http.Request, []byte){
		"first: it sent wrong bytes": func(_ *http.Request, body []byte) {
			if len(body) > 1000 {
				body[500] ^= 1
			}
		},
		"first: it stopped sending": func(r *http.Request, _ []byte) { <-r.Context().Done() },
		"first: ":                   func(*http.Request, []byte) { panic(http.ErrAbortHandler) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			sent, complaints := line(t, func(r *http.Request, body []byte, sent int64) {
				if sent > bulk/2 {
					fault(r, body)
				}
			})
			if !strings.HasPrefix(complaints, want) || strings.Contains(complaints, "second") || sent > bulk*1.7 {
				t.Errorf("the bastion sent %d bytes, and the nodes say %q", sent, complaints)
			}
		})
	}
}

func TestALateNodeGetsItAllFromAPeersDiskButForWhatIsDamagedThere(tt *testing.T) {
	first := newTransfer(tt)
	d := add(tt, first.store, tinyroot.Tar(bulky()))
	first.fetch(d)
	peer := serveThrough(tt, "first", (&Relay{Cache: first.cache}).Handler(), func(*http.Request, []byte) {})
	for _, want := range []error{nil, errLacking} {
		late := transfer{tt, first.store, first.source, Cache(tt.TempDir())}
		var complaint error
		f := late.fetcher(func(Progress) {})
		f.Route.Complain = func(_ string, cause error) { complaint = cause }
		f.Route.Follow(peer)
		must(tt, f.Fetch(tt.Context(), d.ID))
		if late.holds(d); !errors.Is(complaint, want) {
			tt.Errorf("got %v, want %v", complaint, want)
		}
		sh(tt, "/", "dd if=/dev/zero bs=1k seek=5000 count=1 conv=notrunc of="+first.cache.Path(d.ID, RootFile))
	}
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02ab\x00\x01\x00\x02\x00\x00\x00\x00\x00\x00\x00\x01c\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		a := &assembly{Fetcher: Fetcher{Report: func(Progress) {}}, limiter: rate.NewLimiter(rate.Inf, 0)}
		p, frame := &pull{assembly: a, patience: time.Hour, silence: time.NewTimer(time.Hour)}, newFrame(true)
		err := p.receive(context.Background(), bytes.NewReader(stream), frame)
		if size := frame.now().size(); size > len(buffer{}) || err == nil && size == 0 {
			t.Errorf("took %d bytes: %v", size, err)
		}
	})
}
