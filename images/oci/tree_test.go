package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
)

// apply takes layers, separated by "|", of entries: "dir/", "link->target", "link=>file" or a file.
func apply(layers string) (string, error) {
	t := newTree()
	for layer := range strings.SplitSeq(layers, "|") {
		t.layer++
		for word := range strings.FieldsSeq(layer) {
			h := &tar.Header{Name: word, Typeflag: tar.TypeReg}
			if name, target, ok := strings.Cut(word, "->"); ok {
				h = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
			} else if name, target, ok := strings.Cut(word, "=>"); ok {
				h = &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
			} else if strings.HasSuffix(word, "/") {
				h.Typeflag = tar.TypeDir
			}
			if err := t.add(h, 0); err != nil {
				return "", err
			}
		}
	}
	var archive bytes.Buffer
	if err := t.write(bytes.NewReader(nil), &archive); err != nil {
		return "", err
	}
	var names []string
	for entries := tar.NewReader(&archive); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(names[1:], " "), nil
		} else if err != nil {
			return "", err
		}
		names = append(names, strings.TrimPrefix(h.Name, "./"))
	}
}

var layerings = map[string]string{
	"a/old | a/new a/.wh..wh..opq":         "a a/new",
	"a/b/old | a/b/new a/.wh..wh..opq":     "a a/b a/b/new",
	"a/old | .wh.a a/ a/new":               "a a/new",
	"a/old | a/ a/new .wh.a":               "a a/new",
	"a | b/.wh.c a/.wh.c":                  "a",
	"usr/lib/ lib->usr/lib | lib/x":        "lib usr usr/lib usr/lib/x",
	"etc/ up->../../../etc | up/x":         "etc etc/x up",
	"a/ a/out->/etc | a/out/x":             "a a/out etc etc/x",
	"../x":                                 "leads out of the image",
	"a->b b->a | a/x":                      "is not a directory",
	"a/ b=>a":                              "no file of the image",
	"a | .wh.a | b=>a":                     "no file of the image",
	strings.Repeat("a/", maxPath/2) + "ab": "longer than",
}

func TestLayers(t *testing.T) {
	for layers, want := range layerings {
		if got, err := apply(layers); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.60s: got %q, %v; want %q", layers, got, err, want)
		}
	}
}

func FuzzNoNameLeadsOut(f *testing.F) {
	for layers := range layerings {
		f.Add(layers)
	}
	f.Fuzz(func(t *testing.T, layers string) {
		names, _ := apply(layers)
		for name := range strings.FieldsSeq(names) {
			if strings.Contains("/"+name+"/", "/../") || strings.HasPrefix(name, "/") {
				t.Errorf("wrote %q", name)
			}
		}
	})
}
