package light

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"bastionctl/test/lab/rig"
)

func TestClusterUsersGetNothingOnTheBastion(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, "ssh -p 2222 ops@bastion hostname", "bastion")
	s.Exits(refused, s.Outside, "ssh -p 2222 demo@bastion true", "Permission denied")
	s.Exits(refused, s.Outside, "ssh -p 2222 -W 127.0.0.1:2222 demo@bastion", "Permission denied")
	s.Do(s.Admin, "usermod --shell /bin/bash demo")
	s.Exits(refused, s.Outside, "ssh -p 2222 demo@bastion true", "Permission denied")
	// Through the proxy, localhost is the node, which has nothing on that port.
	s.Exits(refused, s.Outside, "ssh -W 127.0.0.1:2222 demo@bastion", "open failed")
}

func TestOnlyClusterUsersWithTheirOwnKeyReachANode(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "cp demo.pub /root/.ssh/authorized_keys; usermod -aG cluster root; bastionctl user add alice --key .ssh/authorized_keys")
	for _, login := range []string{"root", "root+gpu01", "ops", "alice", "nobody"} {
		s.Exits(refused, s.Outside, "ssh "+login+"@bastion true", "Permission denied")
	}
	s.Exits(1, s.Outside, "ssh demo@bastion sudo -n true")
	s.Exits(2, s.Outside, "ssh demo@bastion ls /var/lib/bastion", "Permission denied")
	s.Do(s.Admin, "sed -i 's/^/restrict,command=\"echo forced\" /' ~demo/.ssh/authorized_keys")
	s.Do(s.Outside, "ssh demo@bastion hostname", "forced")
	s.Exits(refused, s.Outside, "ssh -W localhost:22 demo@bastion", "prohibited")
}

func TestAnAdminsKeysLieOutsideTheShare(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "bastionctl user add ops --key .ssh/authorized_keys")
	s.Do(s.Outside, "ssh ops+gpu01@bastion sudo -n id", "uid=0")
	// What root on a node can do: put a key in the admin's cluster home.
	s.Do(s.Outside, "ssh ops+gpu01@bastion 'mkdir -p .ssh; cat >.ssh/authorized_keys' <~/.ssh/id_ed25519.pub")
	for _, port := range []string{"22", "2222"} {
		s.Exits(refused, s.Outside, "ssh -F /dev/null -o BatchMode=yes -p "+port+" ops@bastion true", "Permission denied")
	}
	s.Do(s.Outside, "ssh -p 2222 ops@bastion hostname", "bastion")
}

func TestAShareThatHoldsAnAdminsHomeIsRefused(t *testing.T) {
	s := newCluster(t)
	const exported = "grep -q 10.20.0.11 /etc/exports.d/bastion.exports"

	s.Do(s.Admin, "usermod -aG sudo demo")
	s.Eventually(s.Admin, "bastionctl status | grep 'problem: the admin demo cannot log in'")
	s.Exits(refused, s.Outside, "ssh -p 2222 -W 127.0.0.1:2222 demo@bastion")
	s.Do(s.Admin, exported)

	s.Do(s.Admin, "usermod --shell /bin/bash demo")
	s.Eventually(s.Admin, "! "+exported)
	s.Exits(refused, s.Outside, "ssh -p 2222 demo@bastion true", "Permission denied")

	s.Do(s.Admin, "gpasswd --delete demo sudo")
	s.Eventually(s.Admin, exported)
	s.Must(s.KillDaemon())
	s.Do(s.Admin, "sed -i 's|/srv/bastion/home|/home|' /etc/bastion/bastion.toml")
	s.Exits(1, s.Admin, "bastionctl serve", "/home/ops", "usermod")
	s.Exits(1, s.Admin, `grep '^"\?/home' /etc/exports.d/bastion.exports`)
}

func TestSharesGoOnlyToEnrolledNodes(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "bastionctl node add gpu03 --mac 52:54:00:00:00:03; bastionctl node remove gpu02 --yes")
	exports := s.Do(s.Admin, "grep -v '^#' /etc/exports.d/bastion.exports", " 10.20.0.11(", "secure", "root_squash")
	s.Check(strings.Count(exports, "(") == 1 && !strings.Contains(exports, "insecure") && !strings.Contains(exports, "no_root"), "one safe export")
	s.Exits(refused, s.Outside, "ssh demo+gpu02@bastion true", "there is no node")
}

func TestTheDaemonTouchesAHomeOnlyAsItsOwner(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "cp demo.pub /root/only; chmod 600 /root/only")
	s.Do(s.Outside, "ssh demo@bastion ln -sf /root/only .ssh/authorized_keys")
	s.Exits(refused, s.Outside, "ssh demo@bastion true", "Permission denied")
	s.Begin(s.Admin, "bastionctl user add demo --key .ssh/authorized_keys")()
	s.Do(s.Admin, "cmp demo.pub /root/only")
}

func TestTheCallersUIDDecides(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "ps -o user:20= -p $(pgrep -fx 'bastionctl proxy')", "bastion-proxy")
	s.Do(s.Admin, "runuser -u nobody -- bastionctl status", "2 of 2 nodes ready")
	for _, user := range []string{"nobody", "bastion-proxy"} {
		for _, command := range []string{"reimage all --yes", "node remove all --yes", "user add eve --key /mnt/tiny.tar", "image import /mnt/tiny.tar --name x", "events"} {
			s.Exits(1, s.Admin, "runuser -u "+user+" -- bastionctl "+command, "may not do that")
		}
		s.Exits(2, s.Admin, "runuser -u "+user+" -- ls /var/lib/bastion", "Permission denied")
	}
	s.Do(s.Admin, "runuser -u nobody -- curl -s --unix-socket /run/bastion/api.sock http://bastion/ssh/host-keys", "may not do that")
}

func TestAnUnknownMachineGetsNoFile(t *testing.T) {
	s := newCluster(t)
	laptop, err := s.Stranger("laptop", "52:54:00:00:99:99")
	s.Must(err)
	s.Do(laptop, "ip address add 10.20.0.99/22 dev eth0")
	s.Do(laptop, "curl -sS http://"+rig.BastionLAN+":7080/boot.ipxe", "404")
	for _, path := range []string{"binary", "link", "images/pieces"} {
		s.Do(laptop, "curl -sSk https://"+rig.BastionLAN+":7443/"+path, "no node has this key")
	}
	s.Do(laptop, "curl -sSk --local-port 700 -d {} https://"+rig.BastionLAN+":7443/enrolment/x", "not a node")
}

func TestAUserOnANodeCannotBecomeIt(t *testing.T) {
	s := newCluster(t)
	onNode := func(line string) string { return fmt.Sprintf("ssh demo+gpu01@bastion %q", line) }
	script := s.Do(s.Outside, onNode("curl -sS http://bastion:7080/boot.ipxe"), "bastion.pin=")
	public := s.Do(s.Admin, "ssh-keygen -yf /var/lib/bastion/keys/bastion | cut -d' ' -f2 | base64 -d | tail -c 32 | od -An -tx1 | tr -d ' \n'")
	s.Check(strings.Contains(script, "bastion.pin="+public+" "), "the only key on the command line to be the bastion's public one")

	s.Do(s.Outside, onNode("openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key -out cert"))
	id := regexp.MustCompile(`bastion.node=(\S+)`).FindStringSubmatch(script)[1]
	enrol := "curl -sSk --key /home/demo/key --cert /home/demo/cert -X PUT https://bastion:7443/enrolment/" + id
	s.Do(s.Outside, onNode(enrol), "only root")
	s.Do(s.Nodes[0].Root(), enrol+" --local-port 700-800", "has a key already")
	s.Check(s.Node("gpu01").State == "ready", "the node to be unaffected")
}
