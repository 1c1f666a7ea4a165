package light

import (
	"fmt"
	"strings"
	"testing"

	"bastionctl/test/lab/rig"
)

// giveGPUs stands in for NVIDIA's tool on a node, and waits until the bastion has heard.
func giveGPUs(s rig.Script, node, free, busy int) {
	s.Helper()
	card := "0, GPU-1, NVIDIA L4, 00000000:01:00.0, 550.54, 23034, %d, 0, 40, 16.2, [N/A], [N/A], 0\n"
	cards := strings.Repeat(fmt.Sprintf(card, 1), free) + strings.Repeat(fmt.Sprintf(card, 9000), busy)
	s.Quiet().Do(s.Nodes[node].Root(), fmt.Sprintf(`printf '#!/bin/sh\necho "%s"' >/tool; chmod +x /tool; mv /tool /usr/bin/nvidia-smi`, cards))
	s.Eventually(s.Admin, fmt.Sprintf("bastionctl status | grep '^%s.* %d/%d '", s.Nodes[node].Name, free, free+busy))
}

func addUsers(s rig.Script, names ...string) {
	s.Helper()
	for _, name := range names {
		s.Do(s.Admin, "bastionctl user add "+name+" --key demo.pub")
	}
}

// prints runs a command that must succeed and print exactly want.
func prints(s rig.Script, on rig.Shell, line, want string) {
	s.Helper()
	got := s.Do(on, line)
	s.Check(got == want, "%q to print %q, not %q", line, want, got)
}

func TestAClassSpreadsOverTheFreeGPUs(t *testing.T) {
	s := newCluster(t)
	addUsers(s, "u1", "u2", "u3", "u4", "u5", "u6", "u7", "u8", "late")
	giveGPUs(s, 0, 2, 6)
	giveGPUs(s, 1, 6, 0)
	prints(s, s.Outside, "seq 8 | xargs -P 8 -I{} ssh u{}@bastion 'setsid -f sleep 1h >&- 2>&-; hostname' | sort | uniq -c | xargs", "2 gpu01 6 gpu02\n")

	s.Do(s.Nodes[1].Root(), `printf '#!/bin/sh\necho Failed to initialize NVML: Driver/library version mismatch; exit 18' >/usr/bin/nvidia-smi`)
	s.Eventually(s.Admin, "bastionctl status | grep 'warning: gpu02: no GPU counts as free.*version mismatch'")
	giveGPUs(s, 0, 3, 5)
	prints(s, s.Outside, "ssh late@bastion hostname", "gpu01\n")
}

func TestAUserStaysWhileAnythingOfTheirsRuns(t *testing.T) {
	s := newCluster(t)
	giveGPUs(s, 1, 1, 0)
	prints(s, s.Outside, "seq 10 | xargs -P 10 -I{} ssh demo@bastion hostname | uniq -c | xargs", "10 gpu02\n")
	s.Do(s.Outside, "ssh demo@bastion 'echo still here >note; tmux new -d python3 -m http.server 8888'")
	giveGPUs(s, 0, 8, 0)

	s.Must(s.KillDaemon())
	s.Must(s.Serve(s.Ctx))
	s.Do(s.Outside, "ssh -fN -L 8888:localhost:8888 demo@bastion >/dev/null 2>&1; curl -sS localhost:8888/note", "still here")
	prints(s, s.Outside, "ssh demo@bastion 'hostname; tmux kill-server'", "gpu02\n")

	// The tunnel's sshd is still there, and is no work.
	s.Eventually(s.Admin, "! bastionctl status | grep 'gpu02.*demo'")
	s.Eventually(s.Outside, "sleep 11; [ $(ssh demo@bastion hostname) = gpu01 ]")
}

func TestNamesTagsAndJumps(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Admin, "bastionctl node tag gpu02 a100 big; bastionctl node untag all big; bastionctl node list", "tiny   a100\n")
	prints(s, s.Outside, "ssh demo+a100@bastion hostname; ssh demo+gpu01@bastion hostname", "gpu02\ngpu01\n")
	s.Exits(refused, s.Outside, "ssh demo+big@bastion true", `bastion: there is no node or tag "big"`)

	s.Do(s.Outside, "ssh -o StrictHostKeyChecking=accept-new -J demo@bastion demo@gpu02 true; head -c 20M /dev/urandom >f; scp -J demo@bastion f demo@gpu02:")
	s.Do(s.Admin, "bastionctl reimage gpu02 --yes")
	prints(s, s.Outside, "ssh -J demo@bastion demo@gpu02 'hostname; cat f >&2' 2>copy && cmp f copy", "gpu02\n")
	s.Exits(refused, s.Outside, "ssh -o HostKeyAlias=bastion -J demo@bastion ops@10.20.0.12 true", "Permission denied")

	s.Nodes[1].Unplug()
	const moved = "gpu01\nbastion: gpu02 does not answer, so you are on gpu01\n"
	prints(s, s.Outside, "ssh demo@bastion hostname 2>err; cat err; ssh demo@bastion true", moved)
	s.Await("down", "gpu02")
	prints(s, s.Outside, "! ssh demo+gpu02@bastion true", "bastion: gpu02 takes no logins now: it is down\n")
	s.Exits(refused, s.Outside, "ssh -N demo+a100@bastion", "bastion: no a100 node is ready: gpu02 is down")
}

func TestADrainedNodeAdmitsOnlyThoseWithWork(t *testing.T) {
	s := newCluster(t)
	addUsers(s, "bob")
	s.Do(s.Admin, "bastionctl user add ops --key .ssh/authorized_keys")
	s.Do(s.Outside, "ssh bob+gpu01@bastion true; ssh demo+gpu01@bastion tmux new -d sleep 1h")
	s.Do(s.Admin, "bastionctl node drain gpu01 --reason 'new fans'; bastionctl status", "Still working there: demo.", "demo   new fans", "1 of 2 nodes ready, 1 drained")

	prints(s, s.Outside, "ssh demo@bastion hostname; ssh ops+gpu01@bastion hostname; ssh demo+gpu02@bastion ssh gpu01 hostname", "gpu01\ngpu01\ngpu01\n")
	prints(s, s.Outside, "ssh bob@bastion hostname 2>err; cat err", "gpu02\nbastion: gpu01 is drained (new fans), so you are on gpu02\n")
	for _, way := range []string{"bob+gpu01@bastion", "-o HostKeyAlias=bastion -J bob@bastion bob@gpu01", "bob@bastion ssh gpu01"} {
		s.Exits(refused, s.Outside, "ssh "+way+" true", "is drained")
	}
	s.Do(s.Admin, "bastionctl reimage gpu01 --yes", "0 of 1 nodes ready, 1 drained")
	s.Exits(refused, s.Outside, "ssh demo+gpu01@bastion true", "is drained (new fans)")
	s.Do(s.Admin, "bastionctl node resume all", "gpu01 is ready")
	prints(s, s.Outside, "ssh bob+gpu01@bastion hostname", "gpu01\n")
}

func TestExec(t *testing.T) {
	s := newCluster(t)
	prints(s, s.Admin, `bastionctl exec all -- sh -c 'id -un; echo "$0"' "it's one word"`, "gpu[01-02]: ok\n  root\n  it's one word\n")
	prints(s, s.Admin, `! bastionctl exec all -- 'hostname; printf "\033[2J" >&2; [ $HOSTNAME = gpu01 ]'`,
		"gpu01: ok\n  gpu01\n  \\x1b[2J\ngpu02: exit status 1\n  gpu02\n  \\x1b[2J\nbastionctl: it failed on 1 of 2 nodes: gpu02\n")
	// Each waits for the other, so they must run at once.
	s.Do(s.Admin, "bastionctl exec all -- 'runuser -u demo touch /home/demo/$HOSTNAME; until ls /home/demo/gpu0{1,2}; do sleep 0.1; done'")
	s.Exits(1, s.Admin, "bastionctl exec gpu01 -- head -c 2M /dev/urandom >out; status=$?; head -1 out; exit $status", "cut off at 1 MiB")

	s.Exits(1, s.Admin, "bastionctl exec all --timeout 2s -- 'trap \"echo tidied\" TERM; sleep 1h; sleep 1h; :'", "gpu[01-02]: stopped after 2s", "  tidied")
	s.Exits(1, s.Admin, "bastionctl exec all --timeout 1s -- '(sleep 9; echo late) &'", "may still be running")
	s.Exits(124, s.Admin, "timeout 2 bastionctl exec all -- 'sleep 1h; :'")
	s.Eventually(s.Admin, "bastionctl exec all -- '! pgrep -x sleep'")
	s.Do(s.Admin, "bastionctl exec all -- 'sleep 1h >/dev/null 2>&1 &' && sleep 1 && bastionctl exec all -- pgrep -x sleep")

	s.Do(s.Admin, "bastionctl node add gpu03 --mac 52:54:00:00:00:03")
	s.Nodes[1].Unplug()
	s.Exits(1, s.Admin, "bastionctl exec all -- true", "gpu01: ok\ngpu02: it does not answer\ngpu03: it is new\n")
	s.Exits(1, s.Admin, "runuser -u bastion-proxy -- bastionctl exec all -- true", "may not do that")
}
