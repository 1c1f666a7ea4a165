package accounts

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// ErrUnknownKey means that a key is not among a user's keys, which is routine:
// clients offer every key that they have.
var ErrUnknownKey = errors.New("the key is not listed")

// Claim is a key that someone offers in a user's name.
type Claim struct {
	User User
	Key  ssh.PublicKey
	From netip.Addr
	Time time.Time
}

// Keyring says where keys are found.
type Keyring struct {
	Homes       string // the cluster's
	Authorities string // a file of those that sign for every user, if there is one
}

// Authorize returns what the claim's key is granted, or why it is granted nothing.
func (r Keyring) Authorize(c Claim) (Grant, error) {
	c.From = c.From.Unmap().WithZone("")
	var refusals []error
	for _, file := range r.files(c.User, false) {
		grant, err := Grant{}, file.err
		if err == nil {
			grant, err = decide(file.keys, c)
		}
		if err == nil {
			return grant, nil
		}
		refusals = append(refusals, fmt.Errorf("%s: %w", file.path, err))
	}
	if onNodes := c.User.at(r.Homes); c.User.Admin && slices.ContainsFunc(ownKeys(onNodes).keys, func(k authorizedKey) bool { return k.is(c.Key) }) {
		refusals = append(refusals, errors.New("an admin's key does not count in the home that nodes see; run ssh-copy-id on the admins' port"))
	}
	return Grant{}, errors.Join(refusals...)
}

// keyHolder returns u with the home that their keys are kept in. That is the
// one that nodes see, so that they can change them there. An admin's is the
// bastion's, since any node could write to the other.
func (u User) keyHolder(homes string) User {
	if u.Admin {
		return u
	}
	return u.at(homes)
}

// keepOldKeys lets an imported user, who can no longer reach their old keys, still be rid of them.
const keepOldKeys = "# While this line is here, the keys in your old home on the bastion also let you in."

type keyFile struct {
	path    string
	keys    []authorizedKey
	keepOld bool
	err     error
}

// files reads all that can hold a key of u, or will once u has joined.
func (r Keyring) files(u User, joining bool) []keyFile {
	files := []keyFile{ownKeys(u.keyHolder(r.Homes))}
	if first := files[0]; first.path != keysPath(u) && (first.keepOld || joining) {
		files = append(files, ownKeys(u))
	}
	if r.Authorities != "" {
		keys, err := readAuthorities(r.Authorities)
		files = append(files, keyFile{path: r.Authorities, keys: keys, err: err})
	}
	return files
}

func ownKeys(u User) keyFile {
	file := keyFile{path: keysPath(u)}
	if !filepath.IsAbs(u.Home) {
		file.err = fmt.Errorf("%s has no home to keep keys in; set one with `usermod --home`", u.Name)
		return file
	}
	file.err = asOwner(u, func() error {
		text, err := readKeys(u)
		file.keys, file.keepOld = parseAuthorizedKeys(text), bytes.Contains(text, []byte(keepOldKeys))
		return err
	})
	return file
}

// Check reports a file of authorities that cannot be used.
func (r Keyring) Check() (err error) {
	if r.Authorities != "" {
		_, err = readAuthorities(r.Authorities)
	}
	return err
}

// readAuthorities takes a file like sshd's TrustedUserCAKeys. Only root may be
// able to change it, or whoever could would get in as an admin.
func readAuthorities(path string) ([]authorizedKey, error) {
	f, err := openTrusted(User{Name: "root", Home: "/"}, path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := readBounded(f)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeyFile(text)
	for i := range keys {
		keys[i].options = append(keys[i].options, "cert-authority")
	}
	return keys, err
}

// decide follows sshd: the first line for the key that admits it counts.
func decide(listed []authorizedKey, c Claim) (Grant, error) {
	signer := c.Key
	cert, isCert := c.Key.(*ssh.Certificate)
	if isCert {
		signer = cert.SignatureKey
	}
	refusal := ErrUnknownKey
	for _, k := range listed {
		if !k.is(signer) {
			continue
		}
		p, err := k.policy(c.Time.Location())
		if err == nil && p.authority != isCert {
			continue
		}
		if err == nil {
			err = p.admits(c.From, c.Time)
		}
		grant := p.grant
		if err == nil && isCert {
			grant, err = p.grantTo(cert, c)
		}
		if err == nil {
			return grant, nil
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
