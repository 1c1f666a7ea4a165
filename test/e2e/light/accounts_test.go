package light

import (
	"fmt"
	"strings"
	"testing"

	"bastionctl/test/lab/rig"
)

// with logs in with one key and no other.
func with(key string) string {
	return "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -i " + key + " "
}

// authorize has demo add a line to their own keys.
func authorize(s rig.Script, options, publicKey string) {
	s.Helper()
	s.Do(s.Outside, fmt.Sprintf(`echo '%s' "$(cat %s)" | ssh demo@bastion 'cat >>.ssh/authorized_keys'`, options, publicKey))
}

func TestImportedUsersKeepTheirUIDsAndKeys(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, `useradd -m -s /bin/bash -u 4242 carol; useradd -m -s /bin/bash keyless; runuser -u carol -- sh -c 'cd ~carol; mkdir .ssh; echo mine >thesis; cat >.ssh/authorized_keys' <demo.pub`)
	s.Do(s.Outside, "ssh -p 2222 carol@bastion hostname", "bastion")
	s.Exits(1, s.Admin, "bastionctl user import", "carol    4242  1     loses their shell", "skipped: it has no key", "ops      1000  1     an admin", "add --yes")
	s.Do(s.Admin, "bastionctl user import --dry-run >/dev/null; ! bastionctl user list | grep carol")
	out := s.Do(s.Admin, "bastionctl user import --yes", "Imported 2.")
	s.Do(s.Admin, out[strings.Index(out, "runuser"):strings.Index(out, "Imported")])
	prints(s, s.Outside, "ssh carol@bastion 'id -u; cat thesis; sudo -n true 2>&- || echo no root'; ssh ops@bastion sudo -n id -u", "4242\nmine\nno root\n0\n")
	s.Exits(refused, s.Outside, "ssh -p 2222 carol@bastion true", "Permission denied")
	s.Do(s.Outside, "ssh -p 2222 ops@bastion true")

	for _, user := range []string{"carol", "demo"} {
		s.Do(s.Outside, fmt.Sprintf("ssh-keygen -q -t rsa -N '' -f %[1]s; ssh-copy-id -f -i %[1]s %[1]s@bastion && %[2]s%[1]s@bastion true", user, with(user)))
	}
	s.Do(s.Outside, "ssh carol@bastion sed -i /^#/d .ssh/authorized_keys && "+with("carol")+"carol@bastion true")
	s.Exits(refused, s.Outside, "ssh carol@bastion true", "Permission denied")
}

func TestAddingAUserLeavesTheAdminsSSHDAlone(t *testing.T) {
	s := newCluster(t)
	const written = "stat -c %y /etc/ssh/sshd_config.d/00-bastion.conf"
	before := s.Do(s.Admin, written)
	// So slow that the daemon's own look at the accounts falls due in the middle.
	s.Do(s.Admin, `printf '#!/bin/sh\nsleep 6; exec /usr/sbin/usermod "$@"' >/usr/local/sbin/usermod; chmod +x /usr/local/sbin/usermod`)
	addUsers(s, "bob")
	prints(s, s.Admin, written, before)
}

func TestDisablingClosesEveryWayIn(t *testing.T) {
	s := newCluster(t)
	addUsers(s, "bob")
	prints(s, s.Outside, "ssh bob+gpu01@bastion 'echo kept >file; ssh gpu02 ssh 10.20.0.11 ssh localhost hostname'", "gpu01\n")
	s.Exits(refused, s.Outside, "ssh bob+gpu01@bastion ssh demo@gpu02 true", "Permission denied")
	s.Exits(refused, s.Outside, "ssh bob+gpu01@bastion ssh root@gpu02 true", "Permission denied")
	s.Do(s.Outside, "ssh bob+gpu02@bastion tmux new -d sleep 1h; ssh demo+gpu02@bastion tmux new -d sleep 2h")
	var open []func() (string, int)
	for _, way := range []string{"bob+gpu01@bastion ssh gpu02 sleep 1h", "-N -R 7001:localhost:1 bob+gpu01@bastion", "-o HostKeyAlias=bastion -J bob@bastion bob@gpu02 sleep 1h"} {
		open = append(open, s.Begin(s.Outside, "ssh "+way))
	}
	s.Eventually(s.Admin, "bastionctl exec gpu01 -- nc -z localhost 7001 && bastionctl exec gpu02 -- '[ $(pgrep -cxu bob sleep) = 3 ]'")
	uid := strings.TrimSpace(s.Do(s.Admin, "id -u bob"))

	s.Do(s.Admin, "bastionctl user disable bob; bastionctl user list", "disabled")
	for _, session := range open {
		_, status := session()
		s.Check(status != 0, "the session to be ended")
	}
	s.Do(s.Admin, "bastionctl exec all -- '! pgrep -u "+uid+" && ! id bob' && bastionctl exec gpu02 -- pgrep -xu demo sleep && cat ~bob/file", "kept")
	for _, way := range []string{"bob@bastion", "-p 2222 bob@bastion", "-o HostKeyAlias=bastion -J demo@bastion bob@gpu02"} {
		s.Exits(refused, s.Outside, "ssh "+way+" true", "Permission denied")
	}
	s.Do(s.Admin, "bastionctl user enable bob")
	prints(s, s.Outside, "ssh bob@bastion cat file", "kept\n")

	s.Do(s.Admin, "gpasswd --delete bob cluster; usermod --expiredate 2001-01-01 demo")
	s.Eventually(s.Admin, "bastionctl exec all -- '! id demo'")
	s.Do(s.Admin, "bastionctl node drain gpu02", "Still working there: demo.")
	s.Eventually(s.Outside, "! ssh demo@bastion true && ssh -p 2222 bob@bastion true 2>&1 | grep 'Permission denied'")
	s.Do(s.Admin, "userdel bob; rm -r /srv/bastion/home/bob")
	s.Check(!strings.Contains(s.Do(s.Admin, "bastionctl user add eve --key demo.pub"), uid), "a new uid")
}

func TestANodeThatWasOffCatchesUpFirst(t *testing.T) {
	s := newCluster(t)
	s.Nodes[1].Unplug()
	s.Await("down", "gpu02")
	addUsers(s, "bob")
	s.Do(s.Admin, "bastionctl user disable demo")
	s.Nodes[1].Plug()
	s.Nodes[1].PowerOn()
	// The first login that the bastion does not refuse must work.
	s.Do(s.Outside, "while ssh bob+gpu02@bastion '! id demo' 2>err; status=$?; grep -q 'takes no logins' err; do :; done; cat err; exit $status", "no such user")
}

func TestACollisionWithTheImageIsReported(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Nodes[0].Root(), "useradd -u 1002 builder; setsid -f runuser -u builder sleep 1h >&- 2>&-")
	s.Exits(1, s.Admin, "bastionctl user add bob --key demo.pub", "bob cannot log in to gpu01")
	s.Do(s.Admin, "bastionctl status", "gpu01: user bob (uid 1002) is left out: the image has the account builder")
	prints(s, s.Outside, "ssh bob@bastion hostname", "gpu02\n")
	s.Exits(refused, s.Outside, "ssh bob+gpu01@bastion true", "has no account for you")
	s.Do(s.Admin, "bastionctl user disable bob && bastionctl exec gpu01 -- pgrep -xu builder sleep")
}

func TestCertificatesAndFIDOKeys(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, `for key in ca campus own other; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		ssh-keygen -q -s ca -I laptop -n lab -O force-command='echo forced' own.pub; ssh-keygen -q -s campus -I staff -n demo other.pub`)
	authorize(s, `cert-authority,principals="lab"`, "ca.pub")
	prints(s, s.Outside, with("own")+"demo+gpu02@bastion hostname", "forced\n")
	s.Exits(refused, s.Outside, with("ca")+"demo@bastion true", "Permission denied")
	s.Exits(refused, s.Outside, with("other")+"demo@bastion true", "Permission denied")
	s.Must(s.KillDaemon())
	s.Do(s.Admin, `sed -i '/^admin_port/a trusted_user_ca_keys = "/etc/ssh/campus.pub"' /etc/bastion/bastion.toml`)
	s.Exits(1, s.Admin, "bastionctl serve", "ssh.trusted_user_ca_keys", "no such file")
	s.Do(s.Admin, "echo '"+s.Do(s.Outside, "cat campus.pub")+"' >/etc/ssh/campus.pub")
	s.Must(s.Serve(s.Ctx))
	s.Do(s.Outside, with("other")+"demo@bastion true")

	// OpenSSH's own stand-in for an authenticator. It reports a touch only if the key asks for one.
	const token = "/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so"
	const login = "-o SecurityKeyProvider=" + token + " demo@bastion true"
	s.Do(s.Outside, "export SSH_SK_PROVIDER="+token+`; for type in ecdsa-sk ed25519-sk; do ssh-keygen -q -t $type -N '' -f $type; done; ssh-keygen -q -t ed25519-sk -O no-touch-required -N '' -f untouched`)
	for _, key := range []string{"ecdsa-sk", "ed25519-sk"} {
		authorize(s, "", key+".pub")
		s.Do(s.Outside, with(key)+login)
	}
	authorize(s, "", "untouched.pub")
	s.Exits(refused, s.Outside, with("untouched")+login)
	s.Do(s.Outside, "ssh demo@bastion sed -i \"'\\$s/^/no-touch-required /'\" .ssh/authorized_keys")
	s.Do(s.Outside, with("untouched")+login)
}

func TestKeyOptionsHoldThroughAJump(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Outside, "for key in here there tunnel; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
	authorize(s, `from="`+rig.OutsideIP+`"`, "here.pub")
	authorize(s, `from="10.20.0.0/16"`, "there.pub")
	authorize(s, `restrict,port-forwarding,permitopen="localhost:22",command="false"`, "tunnel.pub")
	const jump = "-o HostKeyAlias=bastion -o ProxyCommand='ssh -W %h:%p demo@bastion' demo@gpu02 true"
	s.Do(s.Outside, with("here")+jump)
	s.Exits(refused, s.Outside, with("there")+jump, "Permission denied")
	s.Do(s.Outside, with("tunnel")+"-W localhost:22 demo@bastion", "SSH-2.0")
	s.Exits(refused, s.Outside, with("tunnel")+"-W gpu02:22 demo@bastion", "your key does not permit")
}

func TestAPrivateKeyIsRefusedAndNeverLogged(t *testing.T) {
	s := newCluster(t)
	secret := strings.TrimSpace(s.Do(s.Admin, "sed -n 4p /root/.ssh/id_ed25519"))
	out := s.Exits(1, s.Admin, "bastionctl user add bob --key /root/.ssh/id_ed25519", "private key")
	out += s.Do(s.Admin, "! id bob && bastionctl events") + s.Logs()
	s.Check(!strings.Contains(out, secret), "the key to be nowhere")
}
