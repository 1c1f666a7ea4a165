package images

import (
	"cmp"
	"net/http"
	"os"
	"sync"
)

// relayMemory holds the latest frames as they came. A peer that is further
// behind gets pieces from the disk, compressed again.
const relayMemory = 48 << 20

// Relay serves a node's images to other nodes, the one that it is fetching included.
type Relay struct {
	Cache Cache

	mu      sync.Mutex // guards offered
	offered *offer
}

// offer is one image, and what has become of each of its pieces.
type offer struct {
	id     Hash
	places map[Hash]storedPiece

	mu     sync.Mutex // guards all below
	coming map[Hash]bool
	frames map[Hash]*frame // of those that are awaited, arriving or recent
	recent []Hash
	held   int
}

type storedPiece struct {
	Piece
	path   string
	offset int64
}

func newOffer(c Cache, id Hash, manifest *Manifest, coming []Piece) *offer {
	o := &offer{id: id, places: map[Hash]storedPiece{}, coming: map[Hash]bool{}, frames: map[Hash]*frame{}}
	for name, blob := range manifest.files() {
		path := c.Path(id, name)
		for offset, piece := range blob.placed() {
			o.places[piece.Hash] = storedPiece{piece, path, offset}
		}
	}
	for _, piece := range coming {
		o.coming[piece.Hash] = true
	}
	return o
}

// Handler leaves authentication to its caller.
func (r *Relay) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /images/{id}", withID(func(w http.ResponseWriter, req *http.Request, id Hash) {
		if o := r.find(id); o != nil {
			servePieces(w, req, o.frame)
		} else {
			http.NotFound(w, req)
		}
	}))
	return mux
}

func (r *Relay) find(id Hash) *offer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offered != nil && r.offered.id == id {
		return r.offered
	}
	manifest, err := r.Cache.Manifest(id)
	if err != nil {
		return nil
	}
	o := newOffer(r.Cache, id, manifest, nil)
	r.offered = cmp.Or(r.offered, o)
	return o
}

func (r *Relay) offer(o *offer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.offered = o
}

// Forget frees the memory of the last fetch.
func (r *Relay) Forget() { r.offer(nil) }

// frame returns a piece for a peer, or for the fetch to fill.
func (o *offer) frame(hash Hash) *frame {
	o.mu.Lock()
	defer o.mu.Unlock()
	f := o.frames[hash]
	if f != nil {
		return f
	}
	if f = newFrame(o.coming[hash]); o.coming[hash] {
		o.frames[hash] = f
	} else {
		go o.load(hash, f)
	}
	return f
}

func (o *offer) load(hash Hash, f *frame) {
	var compressed []byte
	stored := o.places[hash]
	if file, err := os.Open(stored.path); err == nil {
		scratch := buffers.Get().(*buffer)
		defer buffers.Put(scratch)
		if data, ok := stored.readFrom(place{file, stored.offset}, scratch); ok {
			compressed = encoder().EncodeAll(data, nil)
		}
		file.Close()
	}
	f.fill(compressed)
}

// received keeps a frame that has come over the network and is checked.
func (o *offer) received(hash Hash, f *frame) {
	f.end()
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.coming, hash)
	o.recent, o.held = append(o.recent, hash), o.held+f.now().size()
	for ; o.held > relayMemory; o.recent = o.recent[1:] {
		o.held -= o.frames[o.recent[0]].now().size()
		delete(o.frames, o.recent[0])
	}
}

// copied notes a piece that came from the node's own disk.
func (o *offer) copied(hash Hash) {
	o.mu.Lock()
	f := o.frames[hash]
	delete(o.coming, hash)
	delete(o.frames, hash)
	o.mu.Unlock()
	if f != nil {
		o.load(hash, f)
	}
}

func (o *offer) has(hash Hash) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.coming[hash]
}

// abandon tells the peers that wait for a piece that it will not come.
func (o *offer) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for hash := range o.coming {
		if f := o.frames[hash]; f != nil {
			f.fill(nil)
		}
	}
	clear(o.coming)
}
