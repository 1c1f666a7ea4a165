package nodeset

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const seeList = "see `bastionctl node list`"

// Select returns, in natural order, the nodes that expr picks from known, which
// maps each node's name to its tags. From left to right, "," adds the next term
// and "!" takes it away. A term that names something unknown is an error even
// after "!": a misspelt exception must not put a node back in the set.
func Select(expr string, known map[string][]string) ([]string, error) {
	picked := map[string]bool{}
	for _, t := range split(expr) {
		if t.text == "" {
			return nil, errMissing(expr)
		}
		names, err := resolve(t.text, known)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if t.remove {
				delete(picked, name)
			} else {
				picked[name] = true
			}
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("%.80q matches no node; %s", expr, seeList)
	}
	return slices.SortedFunc(maps.Keys(picked), Compare), nil
}

// Matches reports whether expr picks a node with these tags. Unlike Select, it
// lets expr name nodes and tags that do not exist yet.
func Matches(expr, name string, tags []string) (picked bool, err error) {
	for _, t := range split(expr) {
		hit := t.text == "all"
		if tag, ok := strings.CutPrefix(t.text, "@"); ok {
			hit = slices.Contains(tags, tag)
		} else if t.text == "" {
			return false, errMissing(expr)
		} else if names, err := Expand(t.text); err != nil {
			return false, err
		} else if slices.Contains(names, name) {
			hit = true
		}
		if hit {
			picked = !t.remove
		}
	}
	return picked, nil
}

func errMissing(expr string) error {
	return fmt.Errorf("%.80q: a name is missing; write sets as in gpu01,gpu02 or all!gpu03", expr)
}

type term struct {
	text   string
	remove bool
}

// split cuts expr at the operators outside brackets.
func split(expr string) []term {
	var terms []term
	start, remove, inBrackets := 0, false, false
	for i, r := range expr {
		switch {
		case r == '[' || r == ']':
			inBrackets = r == '['
		case !inBrackets && (r == ',' || r == '!'):
			terms = append(terms, term{strings.TrimSpace(expr[start:i]), remove})
			start, remove = i+1, r == '!'
		}
	}
	return append(terms, term{strings.TrimSpace(expr[start:]), remove})
}

func resolve(text string, known map[string][]string) ([]string, error) {
	if text == "all" {
		return slices.Collect(maps.Keys(known)), nil
	}
	if tag, ok := strings.CutPrefix(text, "@"); ok {
		return tagged(tag, known)
	}
	names, err := Expand(text)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if _, ok := known[name]; !ok {
			return nil, fmt.Errorf("no node is named %q; %s", name, seeList)
		}
	}
	return names, nil
}

func tagged(tag string, known map[string][]string) ([]string, error) {
	var names []string
	for name, tags := range known {
		if slices.Contains(tags, tag) {
			names = append(names, name)
		}
	}
	if names == nil {
		return nil, fmt.Errorf("no node has the tag %.80q; %s", tag, seeList)
	}
	return names, nil
}
