package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"bastionctl/test/tinyroot"
)

const bulk = 12_600_000

// bulky returns a root of many small files and a few large ones, none of which compresses.
func bulky() map[string]string {
	files := tinyroot.Files()
	for i := range uint64(500) {
		files[fmt.Sprintf("usr/share/%03d", i)] = noise(i, 8<<10)
	}
	files["usr/lib/large"], files["usr/lib/larger"] = noise(500, 3<<20), noise(501, 5<<20)
	files["usr/lib/twin"] = files["usr/lib/large"]
	return files
}

type transfer struct {
	*testing.T
	store  *Store
	source Source
	cache  Cache
}

func newTransfer(t *testing.T) transfer {
	s := newStore(t)
	server := httptest.NewServer(s.Handler())
	t.Cleanup(server.Close)
	return transfer{t, s, Source{Client: server.Client(), URL: server.URL}, Cache(t.TempDir())}
}

func (t transfer) fetcher(report func(Progress)) Fetcher {
	return Fetcher{Relay: &Relay{Cache: t.cache}, Route: &Route{Bastion: t.source}, Report: report}
}

// fetch checks that the files arrive whole, and returns the bytes that were sent.
func (t transfer) fetch(d *Draft) int64 {
	t.Helper()
	var last Progress
	must(t, t.fetcher(func(p Progress) { last = p }).Fetch(t.Context(), d.ID))
	if t.holds(d); last.Done != last.Total || last.Missing != 0 {
		t.Errorf("progress ended at %+v", last)
	}
	return last.Received
}

func (t transfer) holds(d *Draft) {
	t.Helper()
	for name, blob := range d.Manifest.files() {
		want, wantErr := io.ReadAll(t.store.Open(blob))
		got, gotErr := os.ReadFile(t.cache.Path(d.ID, name))
		if must(t, errors.Join(wantErr, gotErr)); !bytes.Equal(got, want) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestOnlyWhatIsMissingIsSent(tt *testing.T) {
	t, files := newTransfer(tt), bulky()
	v1 := add(tt, t.store, tinyroot.Tar(files))
	if sent := t.fetch(v1); sent < bulk*0.95 || sent > bulk*1.05 {
		t.Errorf("the first fetch took %d bytes, want about %d", sent, bulk)
	}
	if sent := t.fetch(v1); sent != 0 {
		t.Errorf("the second fetch took %d bytes", sent)
	}
	// An early file shifts all the others.
	files["bin/new"] = noise(999, 200_001)
	if sent := t.fetch(add(tt, t.store, tinyroot.Tar(files))); sent > 300_000 {
		t.Errorf("adding 200 kB took %d bytes", sent)
	}
}

func TestACutOffFetchGoesOn(tt *testing.T) {
	t := newTransfer(tt)
	d := add(tt, t.store, tinyroot.Tar(bulky()))
	ctx, cut := context.WithCancel(t.Context())
	defer cut()
	if err := t.fetcher(func(p Progress) {
		if p.Received > bulk/2 {
			cut()
		}
	}).Fetch(ctx, d.ID); err == nil {
		t.Fatal("the fetch was not cut off")
	}
	if _, err := t.cache.Manifest(d.ID); err == nil {
		t.Error("half an image passes for a whole one")
	}
	if sent := t.fetch(d); sent > bulk*0.7 {
		t.Errorf("the rest took %d bytes of %d", sent, bulk)
	}
}

func TestDamageOnTheNodeIsNotCopied(tt *testing.T) {
	t, files := newTransfer(tt), bulky()
	v1 := add(tt, t.store, tinyroot.Tar(files))
	t.fetch(v1)
	sh(tt, "/", "dd if=/dev/zero bs=1k seek=2000 count=1 conv=notrunc of="+t.cache.Path(v1.ID, RootFile))
	files["etc/new"] = "new"
	t.fetch(add(tt, t.store, tinyroot.Tar(files)))
}

func TestFetchingAgainMendsDamageAndNothingElse(tt *testing.T) {
	t := newTransfer(tt)
	d := add(tt, t.store, tinyroot.Tar(bulky()))
	t.fetch(d)
	sh(tt, "/", "dd if=/dev/zero bs=1k seek=2000 count=1 conv=notrunc of="+t.cache.Path(d.ID, RootFile))
	if sent := t.fetch(d); sent == 0 || sent > maxPieceSize+1000 {
		t.Errorf("mending took %d bytes", sent)
	}
}

func TestASparseFileTakesNoRoomOnTheNode(tt *testing.T) {
	t, dir := newTransfer(tt), tt.TempDir()
	must(t, os.WriteFile(dir+"/tiny.tar", tinyroot.Tar(tinyroot.Files()), 0o600))
	sh(tt, dir, "mkdir root; tar -C root -xf tiny.tar; truncate -s 64M root/sparse; echo end >>root/sparse")
	var archive bytes.Buffer
	must(t, Pack(t.Context(), dir+"/root", &archive))
	d := add(tt, t.store, archive.Bytes())
	t.fetch(d)
	sh(tt, "/", "test $(du -k "+t.cache.Path(d.ID, RootFile)+" | cut -f1) -lt 2000")
}

func TestAFetchThatCannotFitWritesNothing(tt *testing.T) {
	t := newTransfer(tt)
	sh(tt, "/", "mount -t tmpfs -o size=8m tmpfs "+string(t.cache))
	defer sh(tt, "/", "umount "+string(t.cache))
	d := add(tt, t.store, tinyroot.Tar(bulky()))
	err := t.fetcher(func(p Progress) { t.Errorf("it began: %+v", p) }).Fetch(t.Context(), d.ID)
	if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "has 8 MB") {
		t.Errorf("got %v", err)
	}
}

func TestRemovalSparesOtherImagesAndAnImportUnderWay(tt *testing.T) {
	t, files := newTransfer(tt), bulky()
	kept, old := add(tt, t.store, tinyroot.Tar(tinyroot.Files())), add(tt, t.store, tinyroot.Tar(files))
	files["etc/new"] = "new"
	draft, err := t.store.Import(t.Context(), bytes.NewReader(tinyroot.Tar(files)))
	must(t, err)
	freed, err := t.store.Keep([]Hash{kept.ID})
	if _, gone := t.store.Manifest(old.ID); err != nil || gone == nil || freed < bulk*0.95 {
		t.Errorf("freed %d bytes: %v, %v", freed, err, gone)
	}
	must(t, errors.Join(draft.Commit(), draft.Close()))
	t.fetch(kept)
	t.fetch(draft)

	must(t, os.WriteFile(t.store.manifestPath(draft.ID), nil, 0o600))
	if freed, err := t.store.Keep([]Hash{draft.ID}); freed > 0 || err == nil {
		t.Errorf("beside a damaged manifest, freed %d bytes: %v", freed, err)
	}
}

func TestDamageInTheStoreIsNamedAndRepairedByImport(tt *testing.T) {
	for name, damage := range map[string]func(string) error{
		"missing": os.Remove,
		"changed": func(path string) error { return os.WriteFile(path, encoder().EncodeAll([]byte("other"), nil), 0o600) },
	} {
		tt.Run(name, func(tt *testing.T) {
			t, archive := newTransfer(tt), tinyroot.Tar(tinyroot.Files())
			d := add(tt, t.store, archive)
			must(t, damage(t.store.pieces.path(d.Manifest.Root[1].Hash)))
			if err := t.fetcher(func(Progress) {}).Fetch(t.Context(), d.ID); !errors.Is(err, ErrDamaged) {
				t.Errorf("got %v", err)
			}
			t.fetch(add(tt, t.store, archive))
		})
	}
}

func TestKeepRemovesTheOthers(tt *testing.T) {
	t, files := newTransfer(tt), tinyroot.Files()
	v1 := add(tt, t.store, tinyroot.Tar(files))
	files["etc/new"] = "new"
	v2 := add(tt, t.store, tinyroot.Tar(files))
	t.fetch(v1)
	t.fetch(v2)
	must(t, t.cache.Keep(v2.ID))
	if ids, err := t.cache.list(); err != nil || len(ids) != 1 || ids[0] != v2.ID {
		t.Errorf("kept %v, %v", ids, err)
	}
}
