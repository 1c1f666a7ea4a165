package nfs

import (
	"fmt"
	"slices"
	"strings"
)

// An entry exports one folder to one client.
type entry struct{ path, client string }

// An export is an entry as we want it.
type export struct {
	entry
	ownFS bool // path is the root of a file system
}

// options confines clients to the share. Without subtree_check, a guessed file
// handle reaches the rest of its file system. A share with no such rest can do
// without, as long as it is mounted.
func (e export) options() string {
	if e.ownFS {
		return "rw,sync,secure,root_squash,no_subtree_check,mountpoint"
	}
	return "rw,sync,secure,root_squash,subtree_check"
}

// metBy reports whether the options in force are as strict as ours. exportfs
// mentions secure and subtree_check only when they are off.
func (e export) metBy(options []string) bool {
	has := func(option string) bool { return slices.Contains(options, option) }
	return has("rw") && !has("insecure") && has("root_squash") && (e.ownFS || !has("no_subtree_check"))
}

// render writes a line for each client, so that none can lack a host, which
// would export to everyone.
func render(exports []export) []byte {
	text := []byte("# Written by bastionctl, which overwrites any change.\n")
	for _, e := range exports {
		text = fmt.Appendf(text, "%s %s(%s)\n", escape(e.path), e.client, e.options())
	}
	return text
}

// verify checks that the output of `exportfs -s` has all of exports.
func verify(exports []export, listing string) error {
	active := parseListing(listing)
	for _, e := range exports {
		options, ok := active[e.entry]
		if !ok {
			return fmt.Errorf("the NFS server did not export %s to %s; `exportfs -rav` shows why", e.path, e.client)
		}
		if !e.metBy(options) {
			return fmt.Errorf("%s is exported to %s with the options %s, not ours; remove its other entry from /etc/exports or /etc/exports.d",
				e.path, e.client, strings.Join(options, ","))
		}
	}
	return nil
}

// parseListing reads lines of the form "path  client(option,option)".
func parseListing(listing string) map[entry][]string {
	active := map[entry][]string{}
	for line := range strings.Lines(listing) {
		path, rest, _ := strings.Cut(line, " ")
		client, options, _ := strings.Cut(strings.TrimSpace(rest), "(")
		active[entry{unescape(path), client}] = strings.Split(strings.TrimSuffix(options, ")"), ",")
	}
	return active
}
