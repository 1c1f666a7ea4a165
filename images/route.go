package images

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// Source is a server of images.
type Source struct {
	Peer   string // the node's name, or nothing for the bastion
	Client *http.Client
	URL    string
}

func (s Source) request(ctx context.Context, method string, id Hash, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+"/images/"+id.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := s.Client.Do(req)
	if err != nil {
		return nil, err
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return resp.Body, nil
	case http.StatusNotFound:
		err = errLacking
	default:
		err = fmt.Errorf("asking for image %.12s: %s", id, resp.Status)
	}
	resp.Body.Close()
	return nil, err
}

func (s Source) manifest(ctx context.Context, id Hash) ([]byte, error) {
	body, err := s.request(ctx, http.MethodGet, id, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	plain, err := decompress(body)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	return io.ReadAll(io.LimitReader(plain, maxManifestSize))
}

// Route is where a node gets its pieces: from the peer that it is told to
// follow, and from the bastion if there is none or that one fails.
type Route struct {
	Bastion  Source
	Complain func(peer string, cause error)

	mu       sync.Mutex // guards all below
	peer     Source
	rejected bool
	reroute  context.CancelFunc
	resume   time.Time
}

// Follow sets the peer, which is zero for none. A running transfer changes over.
func (r *Route) Follow(peer Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if peer.URL == r.peer.URL {
		return
	}
	r.peer, r.rejected = peer, false
	if r.reroute != nil {
		r.reroute()
	}
}

// Pause stops the transfer, or lets it go on. It does so by itself if no word comes.
func (r *Route) Pause(paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resume = (time.Time{}); paused {
		r.resume = time.Now().Add(peerPatience / 2)
	}
	if paused && r.reroute != nil {
		r.reroute()
	}
}

func (r *Route) paused() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Before(r.resume)
}

// next returns the source to use, and a context that ends when it no longer is.
func (r *Route) next(ctx context.Context) (Source, context.Context, context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, r.reroute = context.WithCancel(ctx)
	if r.peer.URL == "" || r.rejected {
		return r.Bastion, ctx, r.reroute
	}
	return r.peer, ctx, r.reroute
}

func (r *Route) forgive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rejected = false
}

func (r *Route) reject(peer Source, cause error) {
	r.mu.Lock()
	r.rejected = r.rejected || peer.URL == r.peer.URL
	r.mu.Unlock()
	r.Complain(peer.Peer, cause)
}
