package images

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// A node asks for the pieces that it lacks by sending their hashes back to
// back. They come in that order, each as parts and then an end. Every record
// starts with 32 bits: the length of a part, or one of the marks.
const (
	markWaiting   = 0 // the server is alive, and waits for the piece itself
	markEnd       = partSize + 1
	markWithdrawn = partSize + 2 // the parts so far were wrong or cut off, and the piece starts again

	piecesPerRequest = 1024
	heartbeat        = 500 * time.Millisecond
)

// Handler serves the store to nodes. It leaves authentication to its caller.
func (s *Store) Handler() http.Handler {
	var manifests lastManifest
	mux := http.NewServeMux()
	mux.HandleFunc("GET /images/{id}", withID(func(w http.ResponseWriter, r *http.Request, id Hash) {
		if manifest, err := manifests.get(s, id); err != nil {
			http.NotFound(w, r)
		} else {
			_, _ = w.Write(manifest) // the node notices a failed send
		}
	}))
	mux.HandleFunc("POST /images/{id}", func(w http.ResponseWriter, r *http.Request) { servePieces(w, r, s.frame) })
	return mux
}

// lastManifest is shared by the nodes of a rollout, which all ask at once.
type lastManifest struct {
	mu         sync.Mutex // guards all below
	id         Hash
	compressed []byte
}

func (m *lastManifest) get(s *Store, id Hash) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.id != id {
		encoded, _ := os.ReadFile(s.manifestPath(id)) // the hash tells
		if sha256.Sum256(encoded) != id {
			return nil, ErrDamaged
		}
		m.id, m.compressed = id, encoder().EncodeAll(encoded, nil)
	}
	return m.compressed, nil
}

func (s *Store) frame(hash Hash) *frame {
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	data, _ := s.pieces.frame(hash, scratch) // the node is told that it is lacking
	f := newFrame(false)
	f.fill(slices.Clone(data))
	return f
}

func withID(serve func(http.ResponseWriter, *http.Request, Hash)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var id Hash
		if err := id.UnmarshalText([]byte(r.PathValue("id"))); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		serve(w, r, id)
	}
}

func servePieces(w http.ResponseWriter, r *http.Request, find func(Hash) *frame) {
	hashes, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(piecesPerRequest*len(Hash{}))))
	if err != nil || len(hashes)%len(Hash{}) != 0 {
		http.Error(w, "not a list of hashes", http.StatusBadRequest)
		return
	}
	// The next frames are made ready while one is sent.
	ahead := make(chan *frame, workers())
	go func() {
		defer close(ahead)
		for hash := range slices.Chunk(hashes, len(Hash{})) {
			select {
			case ahead <- find(Hash(hash)):
			case <-r.Context().Done():
				return
			}
		}
	}()
	for f := range ahead {
		if sendFrame(r.Context(), w, f) != nil {
			return
		}
	}
}

// sendFrame passes each part on as it comes, but the end only once it is checked.
func sendFrame(ctx context.Context, w http.ResponseWriter, f *frame) (err error) {
	record := func(head int, body []byte) {
		if err == nil {
			_, _ = w.Write(binary.BigEndian.AppendUint32(nil, uint32(head))) // its error comes again below
			_, err = w.Write(body)
		}
	}
	for sent, try := 0, 0; err == nil; {
		s := f.now()
		if s.try != try && sent > 0 {
			record(markWithdrawn, nil)
			sent = 0
		}
		for try = s.try; sent < len(s.parts); sent++ {
			record(len(s.parts[sent]), s.parts[sent])
		}
		if s.ended {
			record(markEnd, nil)
			break
		}
		_ = http.NewResponseController(w).Flush() // its error ends ctx
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.changed:
		case <-time.After(heartbeat):
			if s.awaited {
				record(markWaiting, nil)
			}
		}
	}
	return err
}
