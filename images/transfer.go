package images

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
)

// A node asks for a manifest, and then for the pieces that it lacks, by sending
// their hashes back to back. Each comes as a 32-bit length and its stored
// frame; the length is 0 if the bastion cannot read it.
const piecesPerRequest = 4096

// Handler serves the store to nodes. It leaves authentication to its caller.
func (s *Store) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /images/manifests/{id}", s.serveManifest)
	mux.HandleFunc("POST /images/pieces", s.servePieces)
	return mux
}

func (s *Store) serveManifest(w http.ResponseWriter, r *http.Request) {
	var id Hash
	if err := id.UnmarshalText([]byte(r.PathValue("id"))); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	manifest, err := os.ReadFile(s.manifestPath(id))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	_, _ = w.Write(encoder().EncodeAll(manifest, nil)) // the node notices a failed send
}

func (s *Store) servePieces(w http.ResponseWriter, r *http.Request) {
	hashes, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(piecesPerRequest*len(Hash{}))))
	if err != nil || len(hashes)%len(Hash{}) != 0 {
		http.Error(w, "not a list of hashes", http.StatusBadRequest)
		return
	}
	scratch := buffers.Get().(*buffer)
	defer buffers.Put(scratch)
	out := bufio.NewWriterSize(w, 256<<10)
	defer out.Flush()
	for hash := range slices.Chunk(hashes, len(Hash{})) {
		frame, _ := s.pieces.frame(Hash(hash), scratch)             // sent as length 0
		_ = binary.Write(out, binary.BigEndian, uint32(len(frame))) // bufio repeats its error below
		if _, err := out.Write(frame); err != nil {
			return
		}
	}
}

// Source is a server of images.
type Source struct {
	Client *http.Client
	URL    string
}

func (s Source) request(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := s.Client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	return resp.Body, nil
}

func (s Source) manifest(ctx context.Context, id Hash) ([]byte, error) {
	body, err := s.request(ctx, http.MethodGet, "/images/manifests/"+id.String(), nil)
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

// frames passes each piece's frame to take, which then owns the buffer.
func (s Source) frames(ctx context.Context, pieces []Piece, take func(p Piece, frame *buffer, size int)) error {
	var hashes []byte
	for _, piece := range pieces {
		hashes = append(hashes, piece.Hash[:]...)
	}
	body, err := s.request(ctx, http.MethodPost, "/images/pieces", hashes)
	if err != nil {
		return err
	}
	defer body.Close()
	for _, piece := range pieces {
		var size uint32
		if err := binary.Read(body, binary.BigEndian, &size); err != nil {
			return err
		}
		frame := buffers.Get().(*buffer)
		if int(size) > len(frame) {
			return errors.New("the server sent an oversized piece")
		}
		if _, err := io.ReadFull(body, frame[:size]); err != nil {
			return err
		}
		take(piece, frame, int(size))
	}
	return nil
}
