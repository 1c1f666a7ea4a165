package cli

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"
)

// row is the progress of one thing.
type row struct{ name, state, detail string }

// board shows progress: redrawn in place on a terminal that has room for it,
// and elsewhere as a line for each change.
type board struct {
	out     io.Writer
	started time.Time
	drawn   int // lines on the terminal
	last    map[string]row
	printed map[string]time.Time
}

// countEvery spaces the lines in which only a number has changed.
const countEvery = 10 * time.Second

// board keeps progress out of the way of JSON.
func (a *app) board() *board {
	if a.json {
		return newBoard(a.err)
	}
	return newBoard(a.out)
}

func newBoard(out io.Writer) *board {
	return &board{out: out, started: time.Now(), last: map[string]row{}, printed: map[string]time.Time{}}
}

func (b *board) show(rows []row) {
	if width, height, ok := terminal(b.out); ok && len(rows) < height && width > 1 {
		b.redraw(rows, width)
		return
	}
	for _, r := range rows {
		last := b.last[r.name]
		if r == last || r.state == last.state && words(r.detail) == words(last.detail) && time.Since(b.printed[r.name]) < countEvery {
			continue
		}
		b.last[r.name], b.printed[r.name] = r, time.Now()
		fmt.Fprintln(b.out, b.line(r))
	}
}

func (b *board) redraw(rows []row, width int) {
	screen := []byte(strings.Repeat("\x1b[A", b.drawn))
	for _, r := range rows {
		screen = fmt.Appendf(screen, "\r%.*s\x1b[K\n", width-1, b.line(r))
	}
	fmt.Fprintf(b.out, "%s", screen)
	b.drawn = len(rows)
}

func (b *board) line(r row) string {
	elapsed := int(time.Since(b.started).Seconds())
	return strings.TrimRight(fmt.Sprintf("%2d:%02d  %s  %-10s  %s", elapsed/60, elapsed%60, r.name, r.state, r.detail), " ")
}

func words(text string) string { return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "") }
