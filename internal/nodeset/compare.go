package nodeset

import (
	"cmp"
	"strings"
)

// Compare orders names naturally, with gpu2 before gpu10. It returns 0 only
// for equal names.
func Compare(a, b string) int {
	for x, y := a, b; x != "" || y != ""; {
		var p, q chunk
		p, x = nextChunk(x)
		q, y = nextChunk(y)
		if c := p.compare(q); c != 0 {
			return c
		}
	}
	return strings.Compare(a, b)
}

// A chunk is some text and the number after it. The number stays a string,
// without leading zeros, so that it cannot overflow.
type chunk struct{ text, number string }

func nextChunk(s string) (c chunk, rest string) {
	fromDigits := strings.TrimLeftFunc(s, func(r rune) bool { return !isDigit(r) })
	rest = strings.TrimLeftFunc(fromDigits, isDigit)
	return chunk{
		text:   strings.TrimSuffix(s, fromDigits),
		number: strings.TrimLeft(strings.TrimSuffix(fromDigits, rest), "0"),
	}, rest
}

func (c chunk) compare(d chunk) int {
	return cmp.Or(cmp.Compare(c.text, d.text), cmp.Compare(len(c.number), len(d.number)), cmp.Compare(c.number, d.number))
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }
