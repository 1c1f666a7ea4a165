package wire

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"regexp"
)

// Limits of one message on a link.
const (
	MaxReport = 256 << 10
	MaxWanted = 32 << 20
)

// Receive passes each line of JSON to handle, until either fails.
func Receive[T any](r io.Reader, limit int, handle func(T) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, limit)
	for lines.Scan() {
		var message T
		if err := json.Unmarshal(lines.Bytes(), &message); err != nil {
			return err
		}
		if err := handle(message); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}

var digits = regexp.MustCompile(`\d+`)

// Gist is the same for messages that differ only in a count, a port or the like.
func Gist(message string) string { return digits.ReplaceAllString(message, "") }
