package rig

import "fmt"

// DirectPort is where a node's second sshd listens, once Direct has started it.
const DirectPort = 2200

// Direct returns a machine on the cluster's switch, from which demo logs in to
// the light node gpu01 with no proxy between. Its sshd has the settings of the
// node's own, but also reads authorized_keys.
//
// There and outside, `ssh target` then leads to that node, and ~/target sets
// HOST, PORT and the fingerprint KEY for other clients.
func (s Script) Direct() Shell {
	s.Helper()
	s = s.Quiet()
	const hostKey = "cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub"
	node, ip := s.Nodes[0].Root(), s.Node("gpu01").IP.String()
	s.Do(node, fmt.Sprintf("/usr/sbin/sshd -p %d -o AuthorizedKeysFile=.ssh/authorized_keys -o PidFile=none", DirectPort))
	inside, err := s.Stranger("inside", "52:54:00:00:99:99")
	s.Must(err)
	inside.Prompt = "direct$"
	s.Do(inside, "ip address add 10.20.0.99/22 dev eth0")
	nodeKey := s.Do(node, hostKey)
	aim := func(client Shell, host string, port int, key string) {
		s.Do(client, fmt.Sprintf(`cd; echo %s target >>/etc/hosts; printf 'Host target\nUser demo\nPort %d\nHostKeyAlias target\n' >>.ssh/config
			echo 'target %s' >>.ssh/known_hosts; echo '[%s]:%d %s' >>.ssh/known_hosts
			echo "export HOST=target PORT=%[2]d KEY=$(ssh-keygen -lf - <<<'%[3]s' | cut -d' ' -f2)" >target`, host, port, key, ip, DirectPort, nodeKey))
		s.Eventually(client, "ssh target true")
	}
	aim(inside, ip, DirectPort, nodeKey)
	aim(s.Outside, BastionWAN, 22, s.Do(s.Admin, hostKey))
	return inside
}
