package erofs

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"strings"
	"testing"

	goerofs "github.com/erofs/go-erofs"
)

// FuzzWriter adds a file for each line, and has another EROFS reader find those that remain.
func FuzzWriter(f *testing.F) {
	f.Add("a\nb/c\n./b//d\n/e", "value")
	f.Add("a\na/b\n../c\n.", "")
	f.Add("a/b\na\n!\n"+strings.Repeat("x", 255), strings.Repeat("v", 5000))
	f.Fuzz(func(t *testing.T, names, attribute string) {
		var body bytes.Buffer
		w := NewWriter(&body)
		last := ""
		for name := range strings.SplitSeq(strings.ReplaceAll(names, "\x00", ""), "\n") { // tar has no NUL in names
			h := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: int64(len(name)), PAXRecords: map[string]string{paxXattr + "user.a": attribute}}
			if w.Add(h, strings.NewReader(name)) == nil {
				last = name
			}
		}
		first, err := w.Finish()
		if err != nil {
			t.Fatal(err)
		}
		image, err := goerofs.Open(bytes.NewReader(append(first, body.Bytes()...)))
		if err != nil {
			t.Fatal(err)
		}
		if steps, _ := split(last); len(steps) > 0 && fs.ValidPath(strings.Join(steps, "/")) {
			if content, err := fs.ReadFile(image, strings.Join(steps, "/")); err != nil || string(content) != last {
				t.Errorf("%q holds %q, %v", last, content, err)
			}
		}
	})
}
