package nodeset

import "iter"

// Groups gathers nodes by something that they have in common, such as a
// message. The zero value is empty.
type Groups[K comparable] struct {
	keys  []K
	names map[K][]string
}

// Add puts a node in key's group, unless it was the last to be put there.
func (g *Groups[K]) Add(key K, name string) {
	if g.names == nil {
		g.names = map[K][]string{}
	}
	names := g.names[key]
	if names == nil {
		g.keys = append(g.keys, key)
	}
	if names == nil || names[len(names)-1] != name {
		g.names[key] = append(names, name)
	}
}

// All yields each key, in the order of first use, with its nodes folded.
func (g *Groups[K]) All() iter.Seq2[K, string] {
	return func(yield func(K, string) bool) {
		for _, key := range g.keys {
			if !yield(key, Fold(g.names[key])) {
				return
			}
		}
	}
}
