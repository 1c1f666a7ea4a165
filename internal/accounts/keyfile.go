package accounts

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// No error here quotes a line of the file, which could be part of a private key.

const (
	beginRFC4716 = "---- BEGIN SSH2 PUBLIC KEY ----"
	endRFC4716   = "---- END SSH2 PUBLIC KEY ----"
	maxWrapped   = 50 // lines; enough for RSA with 16,384 bits
)

var (
	privateKey = regexp.MustCompile(`(?m)BEGIN [A-Z0-9 ]*PRIVATE KEY|^PuTTY-User-Key-File`)
	keyType    = regexp.MustCompile(`^(ssh|ecdsa|sk)-\S+`)
	userAtHost = regexp.MustCompile(`^[\w.\\-]+@[\w.-]+$`)

	errNoKey = errors.New("not a whole public key; ask for the .pub file itself, which holds one line such as `ssh-ed25519 AAAA... name`")
)

// parseKeyFile reads public keys as people send them: in OpenSSH's format,
// perhaps wrapped by a mail program, or in that of RFC 4716.
func parseKeyFile(file []byte) ([]authorizedKey, error) {
	if len(file) > maxKeyFile {
		return nil, errors.New("the key file is larger than 1 MiB; is it the right file?")
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(file))
	if err != nil {
		return nil, fmt.Errorf("reading the key file: %w", err)
	}
	if privateKey.MatchString(text) {
		return nil, errors.New("the key file holds a private key, which must stay with its owner; ask for the public half, the .pub file")
	}
	const noBreakSpace = "\u00a0" // what HTML mail makes of a space
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", noBreakSpace, " ").Replace(text), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return parseKeyLines(lines)
}

// parseKeyLines lets a key with an option that we cannot enforce come along
// with ones that work. It is refused when it is used.
func parseKeyLines(lines []string) ([]authorizedKey, error) {
	var keys []authorizedKey
	usable, whyNot := false, errors.New("the key file holds no key; ask for the .pub file that ssh-keygen made")
	for i := 0; i < len(lines); {
		if lines[i] == "" || lines[i][0] == '#' {
			i++
			continue
		}
		k, used, err := nextKey(lines[i:])
		if err == nil {
			_, err = k.policy(time.UTC)
		}
		if usable = usable || err == nil; err != nil {
			if whyNot = fmt.Errorf("line %d of the key file: %w", i+1, err); !errors.Is(err, errUnsupported) {
				return nil, whyNot
			}
		}
		k.line = i + 1
		keys = append(keys, k)
		i += used
	}
	if !usable {
		return nil, whyNot
	}
	return keys, nil
}

// nextKey reads the key that starts at lines[0], and says how many lines it took.
func nextKey(lines []string) (k authorizedKey, used int, err error) {
	if lines[0] == beginRFC4716 {
		return readRFC4716(lines)
	}
	k, used, err = unwrap(lines)
	// Only this shape is taken for a wrapped comment: other text might be the
	// options of the next key, which must not be lost.
	if err == nil && k.comment == "" && used < len(lines) && userAtHost.MatchString(lines[used]) {
		k.comment = lines[used]
		used++
	}
	return k, used, err
}

// unwrap joins lines until they make a key. A line with options must be whole,
// since nobody can tell whether a break in them replaced a space.
func unwrap(lines []string) (authorizedKey, int, error) {
	if k, ok := parseKeyLine(lines[0]); ok {
		return k, 1, nil
	}
	kind := keyType.FindString(lines[0])
	for n := 2; kind != "" && n <= min(len(lines), maxWrapped); n++ {
		rest := strings.TrimPrefix(strings.Join(lines[:n], ""), kind)
		if k, ok := parseKeyLine(kind + " " + rest); ok && k.options == nil {
			return k, n, nil
		}
	}
	return authorizedKey{}, 0, errNoKey
}

func readRFC4716(lines []string) (authorizedKey, int, error) {
	end := slices.Index(lines, endRFC4716)
	if end < 0 {
		return authorizedKey{}, 0, errNoKey
	}
	var k authorizedKey
	var body strings.Builder
	unfolded := strings.ReplaceAll(strings.Join(lines[1:end], "\n"), "\\\n", "")
	for line := range strings.SplitSeq(unfolded, "\n") {
		if tag, value, isHeader := strings.Cut(line, ":"); !isHeader {
			body.WriteString(line)
		} else if strings.EqualFold(tag, "Comment") {
			k.comment = strings.Trim(value, ` "`)
		}
	}
	wire, err := base64.StdEncoding.DecodeString(body.String())
	if err == nil {
		k.key, err = ssh.ParsePublicKey(wire)
	}
	if err != nil {
		return authorizedKey{}, 0, errNoKey
	}
	return k, end + 1, nil
}
