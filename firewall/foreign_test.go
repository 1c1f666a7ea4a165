package firewall

import (
	"os/exec"
	"strings"
	"testing"

	"bastionctl/internal/advice"
)

func TestAnotherFirewallIsNamedUntilItsFixIsTyped(t *testing.T) {
	do := func(line string) {
		t.Helper()
		if out, err := exec.Command("sh", "-ec", line).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", line, err, out)
		}
	}
	wire(t)
	for who, rules := range map[string]string{
		"Docker's firewall": "iptables -N DOCKER-USER; iptables -A FORWARD -j DOCKER-USER; iptables -P FORWARD DROP",
		"iptables":          "iptables -N site; iptables -A FORWARD -j site; iptables -A site -i lan -m comment --comment 'the way out' -j ACCEPT; iptables -A site -j REJECT; iptables -A site -o lan -j ACCEPT",
		"the nftables table inet filter": `nft 'add table inet filter; add chain inet filter in { type filter hook input priority 0; }
			add rule inet filter in iifname lan tcp dport 22 accept; add rule inet filter in iifname { lan2, lo } accept; add rule inet filter in counter reject'`,
	} {
		do("nft flush ruleset")
		must(t, Apply(t.Context(), policy("wan")))
		must(t, Obstacles(t.Context(), "lan"))
		do(rules)
		found := advice.All(Obstacles(t.Context(), "lan"))
		if len(found) != 1 || !strings.HasPrefix(found[0].Problem, who) {
			t.Fatalf("got %q, want %s", found, who)
		}
		do(strings.Split(found[0].Fix, ", ")[1])
		must(t, Obstacles(t.Context(), "lan"))
	}
	do("nft flush ruleset")
}

func TestUfwUnderLegacyIptables(t *testing.T) {
	const rules = "-P INPUT DROP\n-P FORWARD DROP\n-P OUTPUT ACCEPT\n-A INPUT -j ufw-before-input\n-A FORWARD -j ufw-before-forward\n" +
		"-A ufw-before-input -j ufw-user-input\n-A ufw-user-input -i lan -j ACCEPT\n"
	legacy := parseLegacy(rules)
	input, forward := legacy.bases[0], legacy.bases[1]
	if legacy.blocks(input, "lan") || !legacy.blocks(forward, "lan") || !strings.HasSuffix(legacy.advise(forward, "lan").Error(), "ufw route allow in on lan") {
		t.Errorf("misread %+v", legacy)
	}
}

func FuzzForeignRules(f *testing.F) {
	f.Add("table ip filter {\nchain a {\ntype filter hook input priority 0; policy drop;\njump a\n}\n}\n-P INPUT DROP\n-A INPUT -j INPUT")
	f.Add("chain outside {\nany table")
	f.Fuzz(func(t *testing.T, rules string) {
		for _, other := range append(parseNft(rules), parseLegacy(rules)) {
			for _, b := range other.bases {
				if b.drops && !strings.Contains(rules, "lan") && !other.blocks(b, "lan") {
					t.Errorf("%+v passes", b)
				}
			}
		}
	})
}
