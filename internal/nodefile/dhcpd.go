package nodefile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A comment, a string, punctuation, or a word.
var dhcpdToken = regexp.MustCompile(`#.*|"(\\.|[^"\\])*"?|[{};,\n]|[^\s{};,#"]+`)

// dhcpdHost is a host block that is being read.
type dhcpdHost struct {
	reservation
	depth   int
	denied  bool
	label   string
	dynamic bool // in a leases file, where the last block with a label counts
}

func (r *reader) readDhcpd(text string) error {
	var host *dhcpdHost
	var words []string // of the statement so far
	labels := map[string]int{}
	line, start, depth := 1, 1, 0
	for _, token := range dhcpdToken.FindAllString(text, -1) {
		switch token[0] {
		case '#', ',', '\n':
		case '{':
			if depth++; len(words) == 2 && words[0] == "host" && host == nil {
				host = &dhcpdHost{reservation: reservation{Entry: Entry{Place: r.place(start), Name: fullName(words[1])}}, depth: depth, label: words[1]}
			}
			words = nil
		case ';':
			r.dhcpdStatement(host, start, words)
			words = nil
		case '}':
			if words != nil || depth == 0 {
				return fmt.Errorf("line %d closes a block too early: is a ; or a { missing?", line)
			}
			if depth--; host != nil && depth < host.depth {
				r.closeHost(host, labels)
				host = nil
			}
		default:
			if words == nil {
				start = line
			}
			words = append(words, strings.ToLower(strings.Trim(token, `"`)))
		}
		line += strings.Count(token, "\n")
	}
	if depth > 0 || words != nil {
		return errors.New("it ends inside a block or a statement: is it cut short?")
	}
	return nil
}

func (r *reader) dhcpdStatement(host *dhcpdHost, line int, words []string) {
	begins := func(first, second string) bool {
		return len(words) > 1 && words[0] == first && (second == "" || words[1] == second)
	}
	switch {
	case begins("include", ""):
		r.note(r.place(line), "include is not followed: name that file too if it lists nodes")
	case host == nil:
	case len(words) == 1 && (words[0] == "dynamic" || words[0] == "deleted"):
		host.dynamic, host.withdrawn = true, host.withdrawn || words[0] == "deleted"
	case len(words) > 3 && (begins("hardware", "") || begins("option", "host-name")):
		host.Problem = fmt.Sprintf("the statement on line %d lacks its semicolon", line)
	case begins("hardware", "") && len(words) == 3:
		host.MACs = append(host.MACs, words[2])
	case begins("option", "host-name") && len(words) == 3:
		host.Name = fullName(words[2])
	case begins("deny", "booting"), begins("ignore", "booting"):
		host.denied = true
	case begins("fixed-address", ""):
		if host.IP = words[1]; !isIP(host.IP) {
			host.IP, host.addressName = "", fullName(words[1])
		}
		if len(words) > 2 {
			r.note(r.place(line), "%.80s has one address here, so %.80q is left out", host.Name, strings.Join(words[2:], " "))
		}
	}
}

func (r *reader) closeHost(host *dhcpdHost, labels map[string]int) {
	if earlier, seen := labels[host.label]; seen && host.dynamic {
		r.reservations[earlier].withdrawn = true
	}
	if host.denied {
		r.note(host.Place, "left out %.80q, which is denied booting", host.Name)
	} else {
		labels[host.label], r.reservations = len(r.reservations), append(r.reservations, host.reservation)
	}
}
