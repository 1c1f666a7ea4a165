package nodefile

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"bastionctl/internal/macaddr"
)

const separators = ",;\t|"

func isSeparator(r rune) bool { return strings.ContainsRune(separators, r) }

type row struct {
	line  int
	cells []string
}

func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

func (r row) hasMAC() bool { return slices.ContainsFunc(r.cells, holdsMAC) }

const maxColumns = 256

var gaps = regexp.MustCompile(`  +`)

// readTable takes the separator under which most rows show a MAC or a header. Spaces are the last resort.
func (r *reader) readTable(text string) error {
	var best split
	for _, separator := range separators {
		if s := splitRows(text, separator); s.score > best.score {
			best = s
		}
	}
	if best.score == 0 {
		if best = splitRows(gaps.ReplaceAllString(text, "\t"), '\t'); best.score == 0 {
			best = splitRows(text, ' ')
		}
		best.aligned = true
	}
	if best.score == 0 {
		return errors.New("found no MAC addresses: give a table with the columns name, mac and ip, a dnsmasq or dhcpd configuration, or ethers with hosts")
	} else if best.err != nil {
		return best.err
	}
	columns, rows, err := r.findColumns(best.rows)
	if err != nil {
		return err
	}
	for _, row := range rows {
		r.readRow(columns, row, best.aligned)
	}
	return nil
}

// split is a table under one separator, without its empty rows.
type split struct {
	rows    []row
	score   int
	aligned bool // by spaces, so a row cannot have an empty cell
	err     error
}

var ruler = regexp.MustCompile("^[-=:+ ]*$|^```")

func splitRows(text string, separator rune) (s split) {
	in := csv.NewReader(strings.NewReader(text))
	in.Comma, in.FieldsPerRecord, in.LazyQuotes, in.TrimLeadingSpace = separator, -1, true, separator != '\t'
	for {
		cells, err := in.Read()
		if err != nil { // with lazy quotes, that can only be the end
			return s
		}
		line, _ := in.FieldPos(0)
		if len(cells) > maxColumns && strings.Join(cells[maxColumns:], "") != "" {
			s.err = fmt.Errorf("line %d has more than %d columns", line, maxColumns)
		}
		cells = cells[:min(len(cells), maxColumns)]
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
			if _, more, _ := strings.Cut(cell, "\n"); strings.ContainsRune(more, separator) && mentionsMAC(more) {
				s.err = cmp.Or(s.err, fmt.Errorf("line %d opens a quote that takes in the rows after it", line))
			}
		}
		if r := (row{line, cells}); !ruler.MatchString(strings.Join(cells, "")) {
			if s.rows = append(s.rows, r); len(cells) > 1 && (r.hasMAC() || isHeader(cells)) {
				s.score++
			}
		}
	}
}

func mentionsMAC(text string) bool { return slices.ContainsFunc(words(text), macaddr.Is) }

var caption = regexp.MustCompile(`(?i)^totals?$|\s|:`)

func (r *reader) readRow(c columns, row row, aligned bool) {
	e := Entry{Place: r.place(row.line), Name: hostName(row.cell(c.name)), IP: unmarked(row.cell(c.ip)), Tags: words(row.cell(c.tags))}
	for _, column := range c.macs {
		e.MACs = append(e.MACs, splitMACs(row.cell(column), len(c.macs) > 1)...)
	}
	first, whole := row.first(), strings.Join(row.cells, " ")
	switch {
	case isHeader(row.cells) && slices.Equal(row.cells, c.header.cells):
		return
	case isHeader(row.cells):
		e.Problem = "a second header, unlike the first: import each part by itself"
	case strings.HasPrefix(first, "#"):
		if mentionsMAC(whole) {
			r.note(e.Place, "left out %.60q, which begins with #", whole)
		}
		return
	case !mentionsMAC(whole) && !slices.ContainsFunc(row.cells, isIP) && (e.MACs == nil || strings.EqualFold(first, "total")) && (e.Name == "" || caption.MatchString(first)):
		r.note(e.Place, "left out %.60q, which is no machine", first)
		return
	case aligned && len(row.cells) < len(c.header.cells) && len(c.header.cells) > 3 || e.IP == "" && c.strayAddress(row) || e.MACs == nil && mentionsMAC(first):
		e.Problem = "the row does not line up with the header: check its separators, and give each column a heading of one word"
	}
	r.Entries = append(r.Entries, e)
}

func (r row) first() string {
	return r.cells[slices.IndexFunc(r.cells, func(cell string) bool { return cell != "" })]
}

var placeholder = regexp.MustCompile(`(?i)^(-+|n/?a|none)$`)

// splitMACs returns those of a cell. Where there are several such columns, some may be unused.
func splitMACs(cell string, optional bool) []string {
	if cell == "" || optional && placeholder.MatchString(cell) {
		return nil
	}
	if several := words(cell); len(several) > 1 && macaddr.Is(several[0]) {
		return several
	}
	return []string{cell}
}

func words(cell string) []string {
	return strings.FieldsFunc(strings.ToLower(unmarked(cell)), func(r rune) bool { return unicode.IsSpace(r) || isSeparator(r) })
}
