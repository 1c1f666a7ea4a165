package light

import (
	"strings"
	"testing"

	"bastionctl/test/lab/rig"
)

func TestAFloodKeepsNobodyElseOut(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, `ip address add 198.51.100.66/24 dev eth0
		for i in $(seq 100); do setsid -f timeout 60 nc -d -s 198.51.100.66 bastion 22 >>greetings 2>&1; done`)
	s.Eventually(s.Outside, "[ $(pgrep -cx nc) = 64 ] && [ $(grep -c SSH-2.0 greetings) = 64 ]")
	s.Do(s.Outside, "ssh demo@bastion true")
	s.Exits(refused, s.Outside, "ssh -b 198.51.100.66 demo@bastion true")
	s.Check(strings.Contains(s.Logs(), `from=198.51.100.66 reason="too many connections`), "the flood in the log")
}

func TestOnlyKeysAreTaken(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, "ssh-keygen -q -t rsa -N '' -f rsa")
	authorize(s, "", "rsa.pub")
	s.Do(s.Outside, with("rsa")+"demo@bastion true")
	s.Exits(refused, s.Outside, with("rsa")+"-o PubkeyAcceptedAlgorithms=ssh-rsa demo@bastion true", "Permission denied (publickey).")
}

func TestNoForwardLeadsToABMC(t *testing.T) {
	s := newCluster(t)
	bmc, err := s.Stranger("bmc", "52:54:00:00:99:98")
	s.Must(err)
	s.Do(bmc, "ip address add 10.20.0.200/22 dev eth0; nginx")
	s.Do(s.Admin, "echo 10.20.0.200 bmc1 >>/etc/hosts; nc -z bmc1 80; ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip address add 172.16.5.1/24 dev eth1; setsid -f nc -lk 127.0.0.1 7001 >&- 2>&-")
	s.Eventually(s.Outside, "ssh -W 172.16.5.9:443 demo@bastion 2>&1 | grep 'only to a node'")
	for _, to := range []string{"10.20.0.200:80", "bmc1:80", "[::ffff:10.20.0.200]:80"} {
		s.Exits(refused, s.Outside, "ssh -W "+to+" demo@bastion", "only to a node")
	}
	s.Do(s.Nodes[0].Root(), "ip address add 172.17.0.2/32 dev lo")
	s.Do(s.Outside, "ssh -W 172.17.0.2:22 demo+gpu01@bastion", "SSH-2.0")
	for _, to := range []string{"localhost", "127.0.0.1", "0.0.0.0", "bastion"} {
		s.Exits(refused, s.Outside, "ssh -W "+to+":7001 demo@bastion", "Connection refused")
	}
}

func TestAnUpgradeDropsNoSessionAndMovesNobody(t *testing.T) {
	s := newCluster(t)
	session := s.Begin(s.Outside, "ssh -L 7001:"+rig.OutsideIP+":80 demo+gpu02@bastion 'touch open; until [ -e done ]; do sleep 0.1; done; echo survived'")
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu02.*demo'")
	giveGPUs(s, 0, 8, 0)
	s.Must(s.KillDaemon())
	s.Do(s.Outside, "curl -sS localhost:7001", "hello")
	s.Do(s.Admin, "cp /mnt/bastionctl new; echo newer >>new; mv new /usr/local/bin/bastionctl")
	s.Must(s.Serve(s.Ctx))
	prints(s, s.Outside, "for i in $(seq 30); do ssh demo@bastion hostname; done | uniq -c | xargs", "30 gpu02\n")
	s.Eventually(s.Admin, "bastionctl exec all -- 'tail -c 6 /usr/local/bin/bastionctl | grep newer'")
	s.Do(s.Admin, "[ $(pgrep -cfx 'bastionctl proxy') = 2 ] && touch ~demo/done")
	out, status := session()
	s.Check(status == 0 && out == "survived\n", "the session to survive")
	s.Eventually(s.Admin, "[ $(pgrep -cfx 'bastionctl proxy') = 1 ]")
}
