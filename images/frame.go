package images

import (
	"slices"
	"sync"
)

// partSize is how much of a piece a node receives before it passes that on. A
// chain of nodes is behind by this much at each of them.
const partSize = 64 << 10

// frame is the compressed bytes of a piece, which may still be arriving.
type frame struct {
	mu sync.Mutex // guards state
	state
}

type state struct {
	parts   [][]byte
	try     int  // counts the times that the parts were withdrawn
	ended   bool // checked and whole, or lacking if it has no parts
	awaited bool // the node is still fetching it
	changed chan struct{}
}

func newFrame(awaited bool) *frame {
	return &frame{state: state{awaited: awaited, changed: make(chan struct{})}}
}

func (f *frame) now() state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func (f *frame) change(alter func(*state)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	alter(&f.state)
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *frame) add(part []byte) { f.change(func(s *state) { s.parts = append(s.parts, part) }) }

func (f *frame) withdraw() { f.change(func(s *state) { s.parts, s.try = nil, s.try+1 }) }

func (f *frame) end() { f.change(func(s *state) { s.ended = true }) }

// fill ends the frame with all its bytes at once. None mean that it is lacking.
func (f *frame) fill(data []byte) {
	f.change(func(s *state) { s.parts, s.try, s.ended = slices.Collect(slices.Chunk(data, partSize)), s.try+1, true })
}

func (s state) size() (size int) {
	for _, part := range s.parts {
		size += len(part)
	}
	return size
}
