package nodefile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bastionctl/internal/macaddr"
)

// columns says where a table has what, or -1.
type columns struct {
	name, ip, tags int
	macs           []int
	header         row
}

// strayAddress reports whether a row has an address under no heading, or under one that is not for addresses.
func (c columns) strayAddress(r row) bool {
	for i, cell := range r.cells {
		if isIP(cell) && !isOthers(c.header.cell(i)) && !ipHeading.MatchString(heading(c.header.cell(i))) {
			return true
		}
	}
	return false
}

// These match a heading once it is in lower case, with one space between words.
var (
	macHeading   = regexp.MustCompile(`\b(macs?|mac ?addr[a-z]*|hw ?addr[a-z]*|ether|ethernet|(hardware|physical) address)\b`)
	ipHeading    = regexp.MustCompile(`\bip( ?addr[a-z]*)?\b|^addr(ess)?$`)
	nameHeading  = regexp.MustCompile(`^((host|node|server|machine|computer|dns|device|system) ?(name)?|name|fqdn)$`)
	tagsHeading  = regexp.MustCompile(`^tags?$`)
	otherHeading = regexp.MustCompile(`\b(` + bmcWords + `|mgm?t|management|ib|infiniband|switch|pdu|gateway|v 6)\b`)
	vagueHeading = regexp.MustCompile(`\b(mgm?t|management)\b`) // the BMCs' network to some, and the one for booting to others
	headingWord  = regexp.MustCompile(`[a-z]+|\d+`)

	nameShape = regexp.MustCompile(`^'?[A-Za-z][A-Za-z0-9.-]*$`)
)

func heading(cell string) string {
	return strings.Join(headingWord.FindAllString(strings.ToLower(cell), -1), " ")
}

// isOthers reports whether a heading is that of a BMC or another network.
func isOthers(cell string) bool { return otherHeading.MatchString(heading(cell)) }

// headed returns the nodes' own columns whose heading matches.
func headed(cells []string, pattern *regexp.Regexp) (found []int) {
	for i, cell := range cells {
		if pattern.MatchString(heading(cell)) && !isOthers(cell) {
			found = append(found, i)
		}
	}
	return found
}

func isHeader(cells []string) bool {
	return !slices.ContainsFunc(cells, holdsMAC) && !slices.ContainsFunc(cells, isIP) &&
		slices.ContainsFunc(cells, func(cell string) bool { return macHeading.MatchString(heading(cell)) }) && headed(cells, nameHeading) != nil
}

func holdsMAC(cell string) bool {
	return macaddr.Is(cell) || strings.ContainsAny(cell, " \n") && macaddr.Is(strings.Fields(cell + " x")[0])
}

// findColumns also returns the rows below the header, or below a title.
func (r *reader) findColumns(rows []row) (columns, []row, error) {
	start := slices.IndexFunc(rows, func(r row) bool { return r.hasMAC() || isHeader(r.cells) })
	if header := rows[start]; !header.hasMAC() {
		c, err := byHeading(header, rows[start+1:])
		for _, i := range shaped(rows[start+1:], func(cell string) bool { return holdsMAC(cell) || isIP(cell) }) {
			if err == nil && i != c.ip && !slices.Contains(c.macs, i) {
				r.note(r.place(header.line), "left out the column %.40q", header.cell(i))
			}
		}
		return c, rows[start+1:], err
	}
	if start > 0 && len(rows[start-1].cells) > 1 && slices.ContainsFunc(rows[start-1].cells, isOthers) {
		return columns{}, nil, fmt.Errorf("line %d: head the columns to import name, mac and ip", rows[start-1].line)
	}
	c, err := byShape(rows[start:])
	// Above the first MAC are titles and headings, unless they are machines with a bad one.
	for start > 0 && (slices.ContainsFunc(rows[start-1].cells, isIP) || looksNumbered(rows[start-1].cell(c.name)) || c.macs != nil && strings.Count(rows[start-1].cell(c.macs[0]), ":") > 1) {
		start--
	}
	return c, rows[start:], err
}

func looksNumbered(name string) bool {
	return nameShape.MatchString(name) && strings.ContainsAny(name, "0123456789")
}

func byHeading(header row, rows []row) (c columns, err error) {
	if c.header, c.macs = header, headed(header.cells, macHeading); c.macs == nil {
		return c, fmt.Errorf("line %d: the MAC addresses are headed as a BMC's or another network's: head those of the card that faces the bastion mac", header.line)
	}
	if len(c.macs) > 1 && header.cells[c.macs[0]] == header.cells[c.macs[1]] {
		return c, fmt.Errorf("line %d: two columns are headed %.40q: head them mac1 and mac2, or a BMC's bmc mac", header.line, header.cells[c.macs[0]])
	}
	choose := func(found []int, plain ...string) int {
		for _, wanted := range plain {
			if exact := slices.DeleteFunc(slices.Clone(found), func(i int) bool { return heading(header.cells[i]) != wanted }); len(exact) == 1 {
				return exact[0]
			}
		}
		if len(found) > 1 {
			err = errors.Join(err, fmt.Errorf("line %d: both %.40q and %.40q could be the %s: head just one so", header.line, header.cells[found[0]], header.cells[found[1]], plain[0]))
		}
		return append(found, -1)[0]
	}
	names := headed(header.cells, nameHeading)
	if hostLike := shaped(rows, nameShape.MatchString); len(names) > 1 {
		names = slices.DeleteFunc(names, func(i int) bool { return !slices.Contains(hostLike, i) })
	}
	c.name, c.ip, c.tags = choose(names, "hostname", "host name"), choose(headed(header.cells, ipHeading), "ip"), choose(headed(header.cells, tagsHeading), "tags")
	// Addresses under a heading that is not understood must not be replaced with new ones.
	for _, i := range shaped(rows, isIP) {
		if c.ip < 0 && (!isOthers(header.cell(i)) || vagueHeading.MatchString(heading(header.cell(i)))) {
			return c, fmt.Errorf("line %d: the column %.40q holds addresses: head it ip if they are the nodes' own, or bmc ip", header.line, header.cell(i))
		}
	}
	return c, err
}

func byShape(rows []row) (columns, error) {
	macs, ips := shaped(rows, holdsMAC), shaped(rows, isIP)
	names := slices.DeleteFunc(shaped(rows, nameShape.MatchString), func(i int) bool { return slices.Contains(macs, i) })
	if len(macs) != 1 || len(names) != 1 || len(ips) > 1 {
		return columns{name: -1}, fmt.Errorf("%d columns look like names, %d like MAC addresses and %d like addresses: add a header row that has name, mac and ip over the right ones",
			len(names), len(macs), len(ips))
	}
	return columns{name: names[0], macs: macs, ip: append(ips, -1)[0], tags: -1}, nil
}

// shaped returns the columns in which at least half of what is filled in has a shape.
func shaped(rows []row, shape func(string) bool) (found []int) {
	var votes []int
	var seen []bool
	for _, row := range rows {
		for i, cell := range row.cells {
			if i == len(votes) {
				votes, seen = append(votes, 0), append(seen, false)
			}
			if shape(cell) {
				votes[i], seen[i] = votes[i]+1, true
			} else if cell != "" {
				votes[i]--
			}
		}
	}
	for i := range votes {
		if seen[i] && votes[i] >= 0 {
			found = append(found, i)
		}
	}
	return found
}
