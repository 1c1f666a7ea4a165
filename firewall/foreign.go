package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"bastionctl/internal/advice"
	"bastionctl/internal/run"
)

// table is someone else's, with its rules as text.
type table struct {
	name   string // with its family, or empty for that of legacy iptables
	chains map[string][]string
	bases  []base
}

type base struct {
	chain, hook string
	drops       bool
}

// Obstacles names each other firewall on this host that drops what comes from
// the cluster. A drop in any table wins over an accept in ours.
func Obstacles(ctx context.Context, lan string) (err error) {
	var tables []table
	ruleset, nftErr := nft(ctx, "", "--terse", "list", "ruleset")
	if !errors.Is(nftErr, exec.ErrNotFound) {
		tables, err = parseNft(ruleset), nftErr
	}
	// Asking for a table that is not in use would load it.
	if loaded, _ := os.ReadFile("/proc/net/ip_tables_names"); strings.Contains(string(loaded), "filter") {
		rules, legacyErr := run.Output(ctx, "iptables-legacy", "-S")
		tables, err = append(tables, parseLegacy(rules)), errors.Join(err, legacyErr)
	}
	for _, t := range tables {
		for _, b := range t.bases {
			if t.blocks(b, lan) {
				err = errors.Join(err, t.advise(b, lan))
			}
		}
	}
	return err
}

var nftBase = regexp.MustCompile(`^type filter hook (input|forward) .*policy (\w+);`)

func parseNft(ruleset string) (tables []table) {
	var chain string
	for line := range strings.Lines(ruleset) {
		line = strings.TrimSpace(line)
		switch words, last := strings.Fields(line), len(tables)-1; {
		case len(words) > 3 && words[0] == "table":
			tables, chain = append(tables, table{name: words[1] + " " + words[2], chains: map[string][]string{}}), ""
		case len(words) > 2 && words[0] == "chain" && last >= 0:
			chain = words[1]
		case chain == "" || line == "}" || line == "":
		case nftBase.MatchString(line):
			match := nftBase.FindStringSubmatch(line)
			tables[last].bases = append(tables[last].bases, base{chain, match[1], match[2] == "drop"})
		default:
			tables[last].chains[chain] = append(tables[last].chains[chain], line)
		}
	}
	return slices.DeleteFunc(tables, func(t table) bool {
		return t.name == "inet bastion" || !strings.HasPrefix(t.name, "ip ") && !strings.HasPrefix(t.name, "inet ")
	})
}

func parseLegacy(rules string) table {
	t := table{chains: map[string][]string{}}
	for line := range strings.Lines(rules) {
		switch words := strings.Fields(line); {
		case len(words) == 3 && words[0] == "-P" && words[1] != "OUTPUT":
			t.bases = append(t.bases, base{words[1], strings.ToLower(words[1]), words[2] == "DROP"})
		case len(words) == 2 && words[0] == "-N":
			t.chains[words[1]] = []string{}
		case len(words) > 2 && words[0] == "-A":
			t.chains[words[1]] = append(t.chains[words[1]], strings.Join(words[2:], " "))
		}
	}
	return t
}

var (
	// asides change no verdict.
	asides   = regexp.MustCompile(`counter( packets \d+ bytes \d+)?|(-m comment --)?comment ("[^"]*"|\S+)|\blog( (prefix "[^"]*"|level \w+))*`)
	dropsAll = regexp.MustCompile(`^(drop|reject|-j DROP|-j REJECT)\b`)
	jumps    = regexp.MustCompile(`(?:jump|goto|-j|-g) (\S+)`)
)

// blocks reports whether a base chain drops what comes from an interface, or the replies to it.
func (t table) blocks(b base, lan string) bool {
	const accept = `(accept|-j ACCEPT|\S+ \S+_trusted)`
	name := regexp.QuoteMeta(lan)
	side := func(letter string) string {
		return fmt.Sprintf(`^(%sif(name)? ("%s"|\{[^}]*"%[2]s"[^}]*\})|-%[1]s %[2]s) %[3]s|^%[1]sif(name)? vmap \{.*"%[2]s" : accept`, letter, name, accept)
	}
	// A rule for the way out counts unless it is for a bridge of containers or guests.
	outward := fmt.Sprintf(`|^(iif(name)? "%s" oif(name)?|-i %[1]s -o) "?[ew]\S+ %s`, name, accept)
	replies := `|^(ct state|-m (conntrack --ctstate|state --state)|(oif(name)?|-o) "?` + name + `"? \S+ \S+) .*((?i)established).*` + accept
	passes := func(pattern string) bool {
		passed, decided := t.walk(b.chain, regexp.MustCompile(pattern), map[string]bool{})
		return passed || !decided && !b.drops
	}
	if b.hook == "input" {
		return !passes(side("i"))
	}
	return !passes(side("i")+outward) || !passes(side("o")+replies)
}

// walk looks for a rule that admits, before one that drops everything.
func (t table) walk(chain string, admits *regexp.Regexp, seen map[string]bool) (passed, decided bool) {
	if seen[chain] {
		return false, false
	}
	seen[chain] = true
	for _, rule := range t.chains[chain] {
		rule = strings.Join(strings.Fields(asides.ReplaceAllString(rule, "")), " ")
		if admits.MatchString(rule) || dropsAll.MatchString(rule) {
			return admits.MatchString(rule), true
		}
		if to := jumps.FindStringSubmatch(rule); to != nil {
			if passed, decided = t.walk(to[1], admits, seen); passed || decided && rule == to[0] {
				return passed, true
			}
		}
	}
	return false, false
}

func (t table) advise(b base, lan string) error {
	uses := func(owner string) bool {
		return slices.ContainsFunc(t.chains[b.chain], func(rule string) bool { return strings.Contains(rule, owner) })
	}
	harm := map[string]string{"input": "nodes cannot boot or mount /home", "forward": "nodes cannot reach the outside"}[b.hook]
	finding := func(who string) advice.Finding {
		return advice.Problem("%s drops what it does not know at %s, so %s", who, b.hook, harm)
	}
	// Our own table lets only replies through to the cluster, so the other need not tell them apart.
	both := func(command string) string {
		if b.hook == "input" {
			return fmt.Sprintf(command, "i")
		}
		return fmt.Sprintf(command, "i") + " && " + fmt.Sprintf(command, "o")
	}
	switch {
	case uses("ufw-") && b.hook == "input":
		return finding("ufw").Do("ufw allow in on %s", lan)
	case uses("ufw-"):
		return finding("ufw").Do("ufw route allow in on %s", lan)
	case uses("DOCKER-USER"):
		return finding("Docker's firewall").Do("at every boot, %s", both("iptables -I DOCKER-USER -%s "+lan+" -j ACCEPT"))
	case t.name == "inet firewalld":
		return finding("firewalld").Do("firewall-cmd --permanent --zone=trusted --change-interface=%s && firewall-cmd --reload", lan)
	case b.chain == strings.ToUpper(b.hook) && (t.name == "" || t.name == "ip filter"):
		return finding("iptables").Do("where its rules are kept, %s", both("iptables -I "+b.chain+" -%s "+lan+" -j ACCEPT"))
	default:
		return finding("the nftables table "+t.name).Do("where its rules are kept, %s", both("nft insert rule "+t.name+" "+b.chain+" %sifname "+lan+" accept"))
	}
}
