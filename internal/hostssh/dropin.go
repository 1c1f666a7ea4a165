// Package hostssh manages our one drop-in for the bastion's own sshd: which
// ports it has, and that it keeps cluster users out.
package hostssh

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"bastionctl/internal/accounts"
)

// dropIn is all that we tell sshd.
type dropIn struct {
	ports  []uint16
	barred []string // accounts whose homes nodes can write to
}

// A name that sshd would read as a pattern or as two names is written with
// wildcards in those places, which can only bar more.
var notPlain = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

func (d dropIn) render() []byte {
	text := []byte("# Kept by bastionctl. Change the ports in /etc/bastion/bastion.toml.\n")
	for _, port := range d.ports {
		text = fmt.Appendf(text, "Port %d\n", port)
	}
	text = fmt.Appendf(text, "\n# Cluster users log in to nodes, not here.\nMatch Group %s,!%s\n\tDenyUsers *\n",
		accounts.Group, strings.Join(accounts.AdminGroups, ",!"))
	for _, name := range d.barred {
		text = fmt.Appendf(text, "\n# Any node could add a key to this account's home.\nMatch User %s\n\tDenyUsers *\n", notPlain.ReplaceAllString(name, "?"))
	}
	return text
}

func parseDropIn(text []byte) (d dropIn) {
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutPrefix(line, "Match User "); ok {
			d.barred = append(d.barred, name)
		} else if port, err := strconv.ParseUint(strings.TrimPrefix(line, "Port "), 10, 16); err == nil {
			d.ports = append(d.ports, uint16(port))
		}
	}
	return d
}
