package nodefile

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"
)

// convertible matches what a spreadsheet would take for a formula, a number, a date or a truth value.
var convertible = regexp.MustCompile(`(?i)^[=+@-]|^\d[\de.-]*$|^(true|false)$|^(\d+[.-]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[\d.-]*$`)

// Write writes entries as CSV that Read takes back.
func Write(w io.Writer, entries []Entry) error {
	text := func(cell string) string {
		if convertible.MatchString(cell) {
			return "'" + cell
		}
		return cell
	}
	rows := [][]string{{"name", "mac", "ip", "tags"}}
	for _, e := range entries {
		rows = append(rows, []string{text(e.Name), strings.Join(e.MACs, " "), e.IP, text(strings.Join(e.Tags, " "))})
	}
	return csv.NewWriter(w).WriteAll(rows)
}
