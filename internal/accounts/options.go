package accounts

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// policy is the options of one authorized_keys line; see sshd(8).
type policy struct {
	grant   Grant
	from    []sourcePattern // nil admits every address
	expires *time.Time

	authority  bool     // the key signs certificates, and cannot log in itself
	principals []string // of which a certificate needs one; nil stands for the user's name
}

func (p policy) checkExpiry(now time.Time) error {
	if p.expires != nil && now.After(*p.expires) {
		return fmt.Errorf("the key expired on %s", p.expires.Format(time.DateTime))
	}
	return nil
}

func (p policy) admits(from netip.Addr, now time.Time) error {
	if p.from != nil && !matchSource(p.from, from) {
		return fmt.Errorf("the key's from= option does not admit %s", from)
	}
	return p.checkExpiry(now)
}

// parseOptions refuses any option that it cannot enforce.
func parseOptions(options []string, zone *time.Location) (policy, error) {
	p := policy{grant: Grant{PTY: true, PortForwarding: true, AgentForwarding: true, X11Forwarding: true, UserRC: true}}
	for _, option := range options {
		var err error
		name, value, hasValue := strings.Cut(option, "=")
		if name = strings.ToLower(name); hasValue {
			err = p.setValue(name, value, zone)
		} else {
			err = p.setFlag(name)
		}
		if err != nil {
			return policy{}, fmt.Errorf("option %.30q: %w", name, err)
		}
	}
	if p.principals != nil && !p.authority {
		return policy{}, errors.New(`option "principals" belongs on a cert-authority line`)
	}
	return p, nil
}

var (
	errUnsupported = errors.New("the cluster cannot enforce it, so the key is refused; remove the option")
	errRepeated    = errors.New("given twice; keep one")
)

func (p *policy) setFlag(name string) error {
	switch name {
	case "restrict":
		for _, right := range p.grant.Extensions() {
			*right = false
		}
		return nil
	case "cert-authority":
		p.authority = true
		return nil
	case "touch-required", "no-touch-required":
		p.grant.NoTouch = name == "no-touch-required"
		return nil
	}
	name, forbidden := strings.CutPrefix(name, "no-")
	flag, ok := map[string]*bool{
		"pty":              &p.grant.PTY,
		"port-forwarding":  &p.grant.PortForwarding,
		"agent-forwarding": &p.grant.AgentForwarding,
		"x11-forwarding":   &p.grant.X11Forwarding,
		"user-rc":          &p.grant.UserRC,
	}[name]
	if !ok {
		return errUnsupported
	}
	*flag = !forbidden
	return nil
}

func (p *policy) setValue(name, quoted string, zone *time.Location) error {
	value, err := unquote(quoted)
	if err != nil {
		return err
	}
	switch name {
	case "command":
		return p.setCommand(value)
	case "from":
		return p.setFrom(value)
	case "expiry-time":
		return p.setExpiry(value, zone)
	case "principals":
		return p.setPrincipals(value)
	case "permitopen":
		return addEndpoint(&p.grant.PermitOpen, value)
	case "permitlisten":
		if !strings.Contains(value, ":") {
			value = "*:" + value
		}
		return addEndpoint(&p.grant.PermitListen, value)
	}
	return errUnsupported
}

// unquote knows the one escape that sshd does. An empty value is refused,
// because an empty command would read as no restriction at all.
func unquote(s string) (string, error) {
	inner, opened := strings.CutPrefix(s, `"`)
	inner, closed := strings.CutSuffix(inner, `"`)
	if !opened || !closed || inner == "" || strings.HasSuffix(inner, `\`) || strings.Count(inner, `"`) != strings.Count(inner, `\"`) {
		return "", errors.New("it needs a value in double quotes")
	}
	return strings.ReplaceAll(inner, `\"`, `"`), nil
}

func (p *policy) setCommand(command string) error {
	if p.grant.Command != "" {
		return errRepeated
	}
	p.grant.Command = command
	return nil
}

func (p *policy) setPrincipals(list string) error {
	if p.principals != nil {
		return errRepeated
	}
	p.principals = strings.Split(list, ",")
	return nil
}

var plainHost = regexp.MustCompile(`^[\w.:%*?-]+$`)

func addEndpoint(list *[]string, value string) error {
	host, port, _ := net.SplitHostPort(value)
	number, _ := strconv.ParseUint(port, 10, 16)
	if !plainHost.MatchString(host) || port != "*" && (number == 0 || port != strconv.FormatUint(number, 10)) {
		return fmt.Errorf("%.60q is not a host and a port, such as localhost:8888 or localhost:*", value)
	}
	*list = append(*list, value)
	return nil
}

// setExpiry keeps the earliest of several times.
func (p *policy) setExpiry(value string, zone *time.Location) error {
	digits, isUTC := strings.CutSuffix(strings.ToUpper(value), "Z")
	if isUTC {
		zone = time.UTC
	}
	layout := map[int]string{8: "20060102", 12: "200601021504", 14: "20060102150405"}[len(digits)]
	t, err := time.ParseInLocation(layout, digits, zone)
	if err != nil || layout == "" {
		return fmt.Errorf("%.30q is not a time; write YYYYMMDD or YYYYMMDDHHMM[SS]", value)
	}
	if p.expires == nil || t.Before(*p.expires) {
		p.expires = &t
	}
	return nil
}

// sourcePattern is one item of from=: a subnet, or else a pattern with * and ?.
// Host names match nothing, as under sshd's default, UseDNS no.
type sourcePattern struct {
	negated bool
	subnet  netip.Prefix
	glob    string
}

var plainGlob = regexp.MustCompile(`^[a-z0-9_.:*?-]+$`)

func (p *policy) setFrom(list string) error {
	if p.from != nil {
		return errRepeated
	}
	for item := range strings.SplitSeq(strings.ToLower(list), ",") {
		pattern, ok := parseSource(item)
		if !ok {
			return fmt.Errorf("%.60q is not an address, a subnet such as 192.0.2.0/24, or a pattern", item)
		}
		p.from = append(p.from, pattern)
	}
	return nil
}

func parseSource(item string) (sourcePattern, bool) {
	item, negated := strings.CutPrefix(item, "!")
	if addr, err := netip.ParseAddr(item); err == nil {
		return sourcePattern{negated: negated, subnet: netip.PrefixFrom(addr, addr.BitLen())}, true
	}
	if subnet, err := netip.ParsePrefix(item); err == nil {
		return sourcePattern{negated: negated, subnet: subnet}, subnet == subnet.Masked()
	}
	return sourcePattern{negated: negated, glob: item}, plainGlob.MatchString(item)
}

func matchSource(patterns []sourcePattern, addr netip.Addr) bool {
	admitted := false
	for _, p := range patterns {
		if globbed, _ := path.Match(p.glob, addr.String()); globbed || p.subnet.Contains(addr) {
			if p.negated {
				return false
			}
			admitted = true
		}
	}
	return admitted
}
