package accounts

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// ErrUnknownKey means that a key is not among a user's keys, which is routine:
// clients offer every key that they have.
var ErrUnknownKey = errors.New("the key is not listed")

// Grant is what a key lets its holder do on a node.
type Grant struct {
	Command         string `json:"command"` // if set, it runs instead of what the user asks for
	PTY             bool   `json:"pty"`
	PortForwarding  bool   `json:"port_forwarding"`
	AgentForwarding bool   `json:"agent_forwarding"`
	X11Forwarding   bool   `json:"x11_forwarding"`
	UserRC          bool   `json:"user_rc"`
}

// Authorize returns what u's authorized_keys grant to key, coming from that
// address at that time, or the reason why they grant nothing.
func Authorize(u User, key ssh.PublicKey, from netip.Addr, now time.Time) (Grant, error) {
	if !filepath.IsAbs(u.Home) {
		return Grant{}, fmt.Errorf("%s has no home to keep keys in; set one with `usermod --home`", u.Name)
	}
	var file []byte
	err := asOwner(u, func() (err error) {
		file, err = readKeys(u)
		return err
	})
	if err != nil {
		return Grant{}, fmt.Errorf("reading the keys of %s: %w", u.Name, err)
	}
	grant, err := decide(parseAuthorizedKeys(file), key, from, now)
	if err != nil {
		return Grant{}, fmt.Errorf("%s: %w", keysPath(u), err)
	}
	return grant, nil
}

// decide follows sshd: the first line for the key that admits it counts.
func decide(listed []authorizedKey, key ssh.PublicKey, from netip.Addr, now time.Time) (Grant, error) {
	refusal := ErrUnknownKey
	for _, k := range listed {
		if !k.is(key) {
			continue
		}
		p, err := k.policy(now.Location())
		if err == nil {
			err = p.admits(from, now)
		}
		if err == nil {
			return p.grant, nil
		}
		refusal = fmt.Errorf("line %d: %w", k.line, err)
	}
	return Grant{}, refusal
}

// authorizedKey is one line of authorized_keys.
type authorizedKey struct {
	options []string
	key     ssh.PublicKey
	comment string
	line    int
}

// parseAuthorizedKeys skips the lines that hold no key, as sshd does.
func parseAuthorizedKeys(file []byte) []authorizedKey {
	var keys []authorizedKey
	for i, line := range strings.Split(string(file), "\n") {
		if k, ok := parseKeyLine(line); ok {
			k.line = i + 1
			keys = append(keys, k)
		}
	}
	return keys
}

func parseKeyLine(line string) (authorizedKey, bool) {
	key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	return authorizedKey{options: options, key: key, comment: comment}, err == nil
}

func (k authorizedKey) is(key ssh.PublicKey) bool { return bytes.Equal(k.key.Marshal(), key.Marshal()) }

func (k authorizedKey) String() string {
	key := bytes.TrimSpace(ssh.MarshalAuthorizedKey(k.key))
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", strings.Join(k.options, ","), key, k.comment))
}

// policy returns the rules of the line, or why it can never be used to log in.
func (k authorizedKey) policy(zone *time.Location) (policy, error) {
	if _, ok := k.key.(*ssh.Certificate); ok {
		return policy{}, errors.New("a certificate is not a key; use the .pub file without -cert in its name")
	}
	if k.key.Type() == "ssh-dss" {
		return policy{}, errors.New("DSA keys are too weak; make a new key with `ssh-keygen -t ed25519`")
	}
	return parseOptions(k.options, zone)
}
