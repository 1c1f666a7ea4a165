// Package nodeset reads the notation for sets of nodes: gpu[01-08,12], @tag
// and all, joined by "," and "!" as in ClusterShell.
package nodeset

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	maxNames   = 10_000
	maxNameLen = 253 // as in DNS
)

var errTooMany = fmt.Errorf("more than %d names; narrow the range", maxNames)

// Expand returns the names that a pattern such as "rack[1-2]-gpu[01-08,12]"
// stands for, each once, in the order written.
func Expand(pattern string) ([]string, error) {
	names, err := expand(pattern)
	if err != nil {
		return nil, fmt.Errorf("%.80q: %w", pattern, err)
	}
	return unique(names), nil
}

func expand(pattern string) ([]string, error) {
	if pattern == "" {
		return nil, errors.New("a name is missing; write one such as gpu01 or gpu[01-08]")
	}
	names := []string{""}
	for pattern != "" {
		choices, rest, err := nextPart(pattern)
		if err != nil {
			return nil, err
		}
		if names, err = product(names, choices); err != nil {
			return nil, err
		}
		pattern = rest
	}
	return names, nil
}

// nextPart takes plain text or one bracket group off the front of pattern.
func nextPart(pattern string) (choices []string, rest string, err error) {
	if inside, ok := strings.CutPrefix(pattern, "["); ok {
		group, rest, closed := strings.Cut(inside, "]")
		if !closed {
			return nil, "", errors.New("a [ is not closed; write ranges as in gpu[01-08]")
		}
		choices, err = numbers(group)
		return choices, rest, err
	}
	text, _, _ := strings.Cut(pattern, "[")
	for _, r := range text {
		if !isNameRune(r) {
			return nil, "", fmt.Errorf("%q cannot be part of a name; write names as in gpu01 or gpu[01-08,12]", r)
		}
	}
	return []string{text}, pattern[len(text):], nil
}

func isNameRune(r rune) bool {
	return isDigit(r) || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || strings.ContainsRune("-_.", r)
}

// numbers expands the inside of a bracket group, such as "01-08,12".
func numbers(group string) ([]string, error) {
	var all []string
	for item := range strings.SplitSeq(group, ",") {
		first, last, width, err := parseRange(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		if last-first >= uint64(maxNames-len(all)) {
			return nil, errTooMany
		}
		for n := first; n <= last; n++ {
			all = append(all, pad(n, width))
		}
	}
	return all, nil
}

// parseRange reads "12" or "01-08". The first number sets the width of all.
func parseRange(item string) (first, last uint64, width int, err error) {
	from, to, isRange := strings.Cut(item, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 63)
	last, errLast := strconv.ParseUint(to, 10, 63)
	switch {
	case errFirst != nil, errLast != nil, len(from) > maxNameLen:
		err = fmt.Errorf("%.40q is not a number or a range such as 01-08", item)
	case first > last:
		err = fmt.Errorf("%s runs backwards; write %s-%s", item, to, from)
	case pad(last, len(from)) != to:
		err = fmt.Errorf("the ends of %.40s are padded differently; write both alike, as in 01-08", item)
	}
	return first, last, len(from), err
}

func pad(n uint64, width int) string { return fmt.Sprintf("%0*d", width, n) }

func product(heads, tails []string) ([]string, error) {
	if len(heads)*len(tails) > maxNames {
		return nil, errTooMany
	}
	names := make([]string, 0, len(heads)*len(tails))
	for _, head := range heads {
		for _, tail := range tails {
			if len(head)+len(tail) > maxNameLen {
				return nil, fmt.Errorf("a name is longer than %d characters", maxNameLen)
			}
			names = append(names, head+tail)
		}
	}
	return names, nil
}

func unique(names []string) []string {
	seen := make(map[string]bool, len(names))
	var kept []string
	for _, name := range names {
		if !seen[name] {
			seen[name] = true
			kept = append(kept, name)
		}
	}
	return kept
}
