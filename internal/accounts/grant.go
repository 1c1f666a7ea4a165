package accounts

import (
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Grant is what a key lets its holder do on a node.
type Grant struct {
	Command         string `json:"command"` // if set, it runs instead of what the user asks for
	PTY             bool   `json:"pty"`
	PortForwarding  bool   `json:"port_forwarding"`
	AgentForwarding bool   `json:"agent_forwarding"`
	X11Forwarding   bool   `json:"x11_forwarding"`
	UserRC          bool   `json:"user_rc"`

	// No certificate can tell a node these, so the proxy enforces them.
	PermitOpen   []string `json:"permit_open"`   // as host:port; none means any
	PermitListen []string `json:"permit_listen"` // likewise
	NoTouch      bool     `json:"no_touch"`      // a FIDO key need not be touched
}

// MayOpen reports whether ssh -L may lead to a port. As in sshd, hosts are
// compared as they are written.
func (g Grant) MayOpen(host string, port uint32) bool {
	return g.permits(g.PermitOpen, port, func(listed string) bool { return listed == "*" || listed == host })
}

// MayOpenSocket reports whether ssh -L may lead to a Unix socket, which permitopen cannot name.
func (g Grant) MayOpenSocket() bool { return g.PortForwarding && len(g.PermitOpen) == 0 }

// MayListen reports whether ssh -R may listen on a port.
func (g Grant) MayListen(host string, port uint32) bool {
	return g.permits(g.PermitListen, port, func(pattern string) bool {
		matches, _ := path.Match(pattern, strings.ToLower(host))
		return matches
	})
}

func (g Grant) permits(list []string, port uint32, hostMatches func(string) bool) bool {
	return g.PortForwarding && (len(list) == 0 || slices.ContainsFunc(list, func(entry string) bool {
		listedHost, listedPort, _ := net.SplitHostPort(entry)
		return hostMatches(listedHost) && (listedPort == "*" || listedPort == strconv.Itoa(int(port)))
	}))
}

// Extensions returns the rights that a certificate carries, by their names there.
func (g *Grant) Extensions() map[string]*bool {
	return map[string]*bool{
		"permit-pty":              &g.PTY,
		"permit-port-forwarding":  &g.PortForwarding,
		"permit-agent-forwarding": &g.AgentForwarding,
		"permit-X11-forwarding":   &g.X11Forwarding,
		"permit-user-rc":          &g.UserRC,
	}
}
