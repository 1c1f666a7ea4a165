package main

import (
	"fmt"

	"bastionctl/test/lab/rig"
)

// benchSSH logs in to the same sshd, as the same account and with PAM, three
// ways. All use one key exchange: OpenSSH would pick a slower one with itself.
func benchSSH(s rig.Script) []result {
	node, ip := s.Nodes[0].Root(), s.Node("gpu01").IP
	s.Do(node, `sed -i 's|^AuthorizedKeysFile.*|AuthorizedKeysFile .ssh/authorized_keys|' /etc/ssh/sshd_config.d/00-bastion.conf; kill -HUP $(cat /run/sshd.pid)`)
	client := fmt.Sprintf(`echo KexAlgorithms curve25519-sha256 >>~/.ssh/config; echo '%s %s' >>~/.ssh/known_hosts`,
		ip, s.Do(node, "ssh-keygen -yf /etc/ssh/ssh_host_ed25519_key"))
	s.Do(s.Outside, client)

	// The outside has no way to a node, so the direct login comes from the cluster's own switch.
	inside, err := s.Stranger("inside", "52:54:00:00:99:99")
	s.Must(err)
	s.Do(inside, client+"; ip address add 10.20.0.99/22 dev eth0")
	s.Eventually(inside, fmt.Sprintf("ssh demo@%s true", ip))

	ours, jump, direct := "ssh demo@bastion ", fmt.Sprintf("ssh -J ops@bastion:2222 demo@%s ", ip), fmt.Sprintf("ssh demo@%s ", ip)
	login := medians(31, timed(s, s.Outside, ours+"true"), timed(s, s.Outside, jump+"true"), timed(s, inside, direct+"true"))
	const zeros = "head -c 512M /dev/zero"
	up := medians(3, timed(s, s.Outside, zeros+" | "+ours+"wc -c"), timed(s, s.Outside, zeros+" | "+jump+"wc -c"))
	down := medians(3, timed(s, s.Outside, ours+zeros), timed(s, s.Outside, jump+zeros))
	return []result{
		compare("login, beside ssh -J", login[0], login[1], 2),
		compare("login, beside a direct one", login[0], login[2], 1),
		compare("512 MiB up, beside ssh -J", up[0], up[1], 1.5),
		compare("512 MiB down, beside ssh -J", down[0], down[1], 1.5),
	}
}
