package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize     = 1 << 20
	maxReported = 10 // unknown keys; a file with more is not a file of ours
)

// Decode reads strict TOML into the struct that into points to. Its errors
// start with name and the line.
func Decode(name string, data []byte, into any) error {
	if len(data) > maxSize {
		return fmt.Errorf("%s: larger than 1 MiB; is it the right file?", name)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(into)
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return unknownKeys(name, strict.Errors, knownKeys(reflect.TypeOf(into), nil))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return fmt.Errorf("%s:%d: %w, in %.80q", name, line, err, lineOf(text, line))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func lineOf(text []byte, n int) []byte {
	return bytes.TrimSpace(bytes.Split(text, []byte("\n"))[n-1])
}

func unknownKeys(name string, unknown []toml.DecodeError, known []toml.Key) error {
	var errs []error
	for _, e := range unknown[:min(len(unknown), maxReported)] {
		line, _ := e.Position()
		errs = append(errs, fmt.Errorf("%s:%d: unknown key %.80q%s", name, line, dotted(e.Key()), suggest(e.Key(), known)))
	}
	return errors.Join(errs...)
}

// suggest names the nearest known key. The last part counts most, so that a
// key under the wrong table is sent to the right one.
func suggest(key toml.Key, known []toml.Key) string {
	if len(key) == 0 || len(known) == 0 {
		return ""
	}
	last := func(k toml.Key) string { return k[len(k)-1] }
	distance := func(k toml.Key) int {
		return 2*levenshtein.ComputeDistance(last(key), last(k)) + levenshtein.ComputeDistance(dotted(key), dotted(k))/2
	}
	nearest := slices.MinFunc(known, func(a, b toml.Key) int { return cmp.Compare(distance(a), distance(b)) })
	return fmt.Sprintf("; the nearest known key is %q", dotted(nearest))
}

// knownKeys lists the keys and tables that a value of type t accepts.
func knownKeys(t reflect.Type, table toml.Key) []toml.Key {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	const maxDepth = 8 // a type may contain itself
	if t.Kind() != reflect.Struct || len(table) == maxDepth {
		return nil
	}
	var keys []toml.Key
	for _, field := range reflect.VisibleFields(t) {
		tag, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if !field.IsExported() || field.Anonymous || tag == "-" {
			continue
		}
		key := append(slices.Clone(table), cmp.Or(tag, strings.ToLower(field.Name)))
		keys = append(append(keys, key), knownKeys(field.Type, key)...)
	}
	return keys
}

func dotted(key toml.Key) string { return strings.Join(key, ".") }
