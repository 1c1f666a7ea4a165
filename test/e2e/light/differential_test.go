package light

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"bastionctl/test/lab/rig"
)

// A comparison is a script that logs in to "target". It must give the same
// bytes and status through the proxy as straight to the node's sshd, and print
// want, so that it cannot pass by failing twice.
type comparison struct{ name, script, want string }

// prelude starts each script in an empty folder, here and on the node.
const prelude = `. ~/target; cd $(mktemp -d); ssh target 'rm -rf w; mkdir w'
await() { for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.05; done; echo "gave up on $*"; }
master() { ssh -fNM -S $PWD/m "$@" target >/dev/null 2>&1; trap "ssh -qS $PWD/m -O exit target" EXIT; }
tally() { sort | uniq -c | xargs; }
`

var sessions = []comparison{
	{"exit codes", `for code in 0 1 7 254 255; do ssh target exit $code; echo $?; done | xargs`, "0 1 7 254 255"},
	{"death by signal", `ssh -v target 'kill -KILL $$' 2>log; echo $? $(grep -c exit-signal log)`, "255 1"},
	{"separate stderr", `ssh target 'echo out; echo err >&2; exit 3'`, "out"},
	{"half-close", `echo in | ssh target 'cat; sleep 1; echo end' | xargs`, "in end"},
	{"output closed early", `seq 100000 | ssh target 'exec cat >w/f 2>&1'; echo $? $(ssh target wc -l w/f)`, "0 100000"},
	{"reader leaves", `ssh target yes 2>/dev/null | head -1`, "y"},
	{"input unread", `yes | ssh target 'head -1; exit 5'; echo ${PIPESTATUS[1]}`, "y\n5"},
	{"environment", `LC_PAPER=a4 ssh -o SendEnv=LC_PAPER -o SetEnv='LC_NAME="a b" SECRET=x' target 'echo $LC_PAPER $LC_NAME "[$SECRET]" $USER $HOME; umask; ulimit -n'`, "a4 a b [] demo /home/demo"},
	{"a shell without a terminal", `echo 'echo $0' | ssh -T target | tail -1`, "-bash"},
	{"no such subsystem", `ssh -s target nothing; echo $?`, "255"},
	{"every byte", `head -c 50M /dev/urandom >f; ssh target cat <f | cmp - f && ssh -C target sha256sum <f | cmp - <(sha256sum <f) && echo same`, "same"},
	{"slow readers of both streams", `slow() { while n=$(head -c 5M | wc -c); [ $n != 0 ]; do sleep 0.05; echo $n; done | tally; }
		{ ssh target 'head -c 50M /dev/zero & head -c 50M /dev/zero >&2; wait' | slow >out; } 2>&1 | slow; cat out`, "10 5242880\n10 5242880"},
	{"terminal modes", `TERM=vt100 script -qec 'stty rows 30 cols 90 erase ^H -ixon; ssh -qt target "stty -a; echo \$TERM"' /dev/null </dev/null | tr -d '\0'`, "erase = ^H"},
	{"resize and interrupt", `t() { tmux -S s "$@"; }; shows() { t capture-pane -p | grep "$1"; }
		t -f /dev/null new -d -x 80 -y 24 "ssh -qt target 'trap \"stty size\" WINCH; trap \"exit 9\" INT; stty size; while :; do sleep 0.05; done'; echo status \$?; sleep 30"
		await shows '24 80'; t resize-window -x 200 -y 50; await shows '50 200'; t send-keys C-c; await shows status
		shows . | xargs; t kill-server`, "24 80 50 200 ^Cstatus 9"},
	{"hang-up reaches the program", `ssh -tt target 'trap "echo hung up >w/f; exit" HUP; touch w/up; sleep 30 & wait' >/dev/null 2>&1 &
		await ssh target ls w/up; kill $!; await ssh target ls w/f; ssh target cat w/f`, "hung up"},
	{"the client's keepalives", `o='-o ServerAliveInterval=1 -o ServerAliveCountMax=1'; timeout 5 ssh $o -N target & ssh $o target 'sleep 5; echo alive'; wait $!; echo $?`, "alive\n124"},
	{"the server's keepalives", `ssh -v target 'sleep 7; echo alive' 2>log; grep -o -m1 keepalive@openssh.com log`, "alive\nkeepalive@openssh.com"},
}

var races = []comparison{
	{"500 logins, 20 at once", `seq 500 | xargs -P 20 -I{} sh -c 'echo $(echo in | ssh target "cat; echo err >&2; exit 7" 2>&1 >out{}; echo $?; cat out{})' | tally`, "500 err 7 in"},
	{"500 sessions of one master", `master; seq 500 | xargs -P 9 -I{} sh -c 'echo $(seq 9999 | ssh -S m target "tail -1; exit 7"; echo $?)' | tally`, "500 9999 7"},
	{"200 terminals", `master; seq 200 | xargs -P 9 -I{} sh -c 'echo $(ssh -S m -qtt target "echo out; exit 7" </dev/null; echo $?)' | tr -d '\r' | tally`, "200 out 7"},
	{"200 deaths by signal", `master; seq 200 | xargs -P 9 -I{} sh -c 'echo $(ssh -S m target "echo out; kill \$\$"; echo $?)' | tally`, "200 out 255"},
	{"50 commands that need their -R", `r=$(seq -f '-R %g:127.0.0.1:1' 7101 7130); for i in $(seq 50); do ssh $r target "grep -c ':1BDA 0*:0000 0A' /proc/net/tcp"; done | tally`, "50 1"},
	{"300 forwarded connections", `master -L 7001:localhost:8000; seq 300 | xargs -P 9 -I{} sh -c 'head -c 100000 /dev/zero | nc -N localhost 7001' | tally`, "300 100000"},
}

const tree = `mkdir -p d/sub; head -c 5M /dev/urandom >d/big; : >d/empty; for i in $(seq 100); do echo $i >"d/sub/f $i"; done
`

var files = []comparison{
	{"scp", tree + `for how in -s -O; do scp $how -r d target:w/d$how && scp $how -r target:w/d$how back$how && diff -r d back$how && echo same; done; scp target:nothing .; echo $?`, "same\nsame\n1"},
	{"sftp", tree + `printf 'cd w\nput -r d\nrename d e\nget -r e\nls -1 e\nrm nothing\n' | sftp -b - target; echo $?; diff -r d e && echo same`, "1\nsame"},
	{"rsync", tree + `rsync -a d target:w/; echo more >>d/big; rsync -azi --no-times -c d target:w/; rsync -a target:w/d/ e && diff -r d e && echo same`, "same"},
	{"sshfs", tree + `[ -e /dev/fuse ] || mknod /dev/fuse c 10 229; mkdir m; sshfs target:w m && cp -r d m && diff -r d m/d && ssh target 'ls w/d/sub | wc -l'; umount m`, "100"},
	{"git", tree + `ssh target git init -q --bare -b main w/r; cd d; git init -q -b main; git add .; git -c user.name=demo -c user.email=demo@lab commit -qm all
		git push -q target:w/r main && git clone -q target:w/r ../e && diff -r -x .git . ../e && echo same`, "same"},
	{"5 GiB each way, with rekeying", `stream() { openssl enc -aes-128-ctr -K 00000000000000000000000000000000 -iv 00000000000000000000000000000000 </dev/zero 2>/dev/null | head -c 5G; }
		stream | ssh -v -o RekeyLimit=256M target cat 2>log | cksum; [ $(grep -c 'NEWKEYS received' log) -gt 19 ] && echo rekeyed`, " 5368709120\nrekeyed"},
}

// On the node, port 8000 and the socket /tmp/count answer with the number of
// bytes that they were sent, and so only after a half-close.
var forwards = []comparison{
	{"-L", `master -L 7001:localhost:8000 -L 7002:gpu01:8000 -L $PWD/s:/tmp/count -L 7003:localhost:1
		for to in 'localhost 7001' 'localhost 7002' '-U s' 'localhost 7003'; do echo "[$(echo hello | nc -N $to)]"; done | xargs`, "[6] [6] [6] []"},
	{"-W", `echo hello | ssh -W localhost:8000 target; ssh -W localhost:1 target`, "6"},
	{"-R", `echo port | nc -Nl 127.0.0.1 7004 & echo socket | nc -NlU s & await test -S s
		ssh -R 7005:127.0.0.1:7004 -R /home/demo/w/s:$PWD/s target 'nc -d localhost 7005; nc -dU w/s' | xargs; wait`, "port socket"},
	{"-R to any port, and its end", `master; port=$(ssh -S m -O forward -R 0:127.0.0.1:1 target); ssh target nc -z localhost $port 2>/dev/null; echo $?
		ssh -S m -O forward -R 7006:127.0.0.1:1 target; ssh -S m -O cancel -R 7006:127.0.0.1:1 target; ssh target nc -z localhost 7006; echo $?
		ssh -o ExitOnForwardFailure=yes -N -R 80:127.0.0.1:1 target; echo $?`, "0\n1\n255"},
	{"-D", `master -D 7007; echo hello | nc -N -x localhost:7007 localhost 8000; curl -sS --socks5-hostname localhost:7007 http://` + rig.OutsideIP, "6\nhello, " + rig.BastionWAN},
	{"agent", `ssh-agent sh -c 'ssh-add -q ~/.ssh/ops; ssh -A target "ssh-add -l; ssh-add -L >w/k; ssh-add -T w/k && echo signs"; ssh target ssh-add -l'`, "signs"},
	{"X11", `touch auth; export XAUTHORITY=$PWD/auth DISPLAY=:7; xauth add :7 . $(mcookie); Xvfb :7 -auth auth -screen 0 321x123x24 2>/dev/null & await xdpyinfo
		for how in -X -Y; do ssh $how target xdpyinfo 2>/dev/null | grep -o 321x123; done | xargs; kill $!`, "321x123 321x123"},
}

const paramiko = `python3 - <<'END'
import os, socket
import paramiko

client: paramiko.SSHClient = paramiko.SSHClient()
client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
client.connect("target", int(os.environ["PORT"]), "demo")
seen: set[tuple[bytes, bytes, int]] = set()
for _ in range(200):
    stdin, stdout, stderr = client.exec_command("cat; echo err >&2; exit 7")
    stdin.write("in")
    stdin.close()
    seen.add((stdout.read(), stderr.read(), stdout.channel.recv_exit_status()))
with client.open_sftp() as sftp:
    sftp.put("/usr/bin/bash", "w/f")
    sftp.get("w/f", "f")
tunnel: paramiko.Channel = client.get_transport().open_channel("direct-tcpip", ("localhost", 8000), ("", 0))
tunnel.sendall(b"hello")
tunnel.shutdown(socket.SHUT_WR)
print(seen, tunnel.recv(9), client.exec_command("tty -s", get_pty=True)[1].channel.recv_exit_status())
client.close()
END
cmp f /usr/bin/bash`

var clients = []comparison{
	{"PuTTY", `puttygen ~/.ssh/id_ed25519 -o key; o="-batch -hostkey $KEY -i key -P $PORT"; head -c 5M /dev/urandom >f
		seq 100 | xargs -P 9 -I{} sh -c "echo \$(echo in | plink $o demo@target 'cat; exit 7'; echo \$?)" | tally
		plink $o -t demo@target 'tty -s'; echo $?; echo hello | plink $o -nc localhost:8000 demo@target
		plink $o demo@target 'echo err >&2; kill $$'; pscp -q $o f demo@target:w/f; plink $o demo@target cat w/f | cmp - f && echo same`, "100 in 7\n0\n6\nsame"},
	{"Dropbear", `dropbearconvert openssh dropbear ~/.ssh/id_ed25519 key 2>/dev/null; o="-i key -p $PORT"; dbclient -y $o demo@target true 2>/dev/null; head -c 5M /dev/urandom >f
		seq 100 | xargs -P 9 -I{} sh -c "echo \$(echo in | dbclient $o demo@target 'cat; exit 7'; echo \$?)" | tally
		echo hello | dbclient $o -B localhost:8000 demo@target; dbclient $o demo@target 'echo err >&2; cat' <f | cmp - f && echo same`, "100 in 7\n6\nsame"},
	{"Paramiko", paramiko, "{(b'in', b'err\\n', 7)} b'5\\n' 0"},
	{"Ansible", `a() { ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3 ansible -o -i target, all "$@"; }; echo play >f
		for ANSIBLE_PIPELINING in 0 1; do export ANSIBLE_PIPELINING
			a -m copy -a "src=f dest=w/f$ANSIBLE_PIPELINING" | cut -d' ' -f3; a -m shell -a "cat w/f$ANSIBLE_PIPELINING; exit 3" | grep -oE '"(rc|stdout)": [^,]*' 
		done; a -m fetch -a 'src=w/f1 dest=back flat=yes' >/dev/null; cat back`, "CHANGED\n\"rc\": 3\n\"stdout\": \"play\"\nplay"},
	// It pipes a script to a shell that stays open, reads a port from the
	// output, and reaches the server there by SOCKS. Later it connects again.
	{"VS Code Remote", `mkfifo in; for round in first again; do
			ssh -T -D 7008 -o ConnectTimeout=15 target bash <in >out & exec 3>in
			echo 'pgrep -f http.server >/dev/null || (setsid python3 -m http.server -d w 8001 >/dev/null 2>&1 &); hostname >w/id; until nc -z localhost 8001; do sleep 0.1; done 2>&-; echo listeningOn==8001==' >&3
			await grep listeningOn out; seq 20 | xargs -P 20 -I{} curl -sS --socks5 localhost:7008 http://127.0.0.1:8001/id | tally
			exec 3>&-; wait $!; rm out
		done; ssh target pkill -f '[h]ttp.server'`, "20 gpu01\n20 gpu01"},
}

const counter = `import socket, socketserver, threading
class Count(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.wfile.write(b"%d\n" % len(self.rfile.read()))
socketserver.TCPServer.request_queue_size = 100
threading.Thread(target=socketserver.ThreadingUnixStreamServer("/tmp/count", Count).serve_forever).start()
socketserver.ThreadingTCPServer(("", 8000), Count).serve_forever()`

func TestTheProxyIsLikeADirectLogin(t *testing.T) {
	t.Parallel()
	s := rig.ForTest(t, rig.Options{Light: 1})
	s.Quiet().BringUp()
	s.Do(s.Nodes[0].Root(), fmt.Sprintf(`echo ClientAliveInterval 3 >/etc/ssh/sshd_config.d/probe.conf; kill -HUP $(cat /run/sshd.pid)
		umask 0; setsid -f python3 -c '%s' >/dev/null 2>&1`, counter))
	s.Eventually(s.Nodes[0].Root(), "nc -z localhost 8000 && nc -z localhost 22")
	direct := s.Direct()
	for _, group := range [][]comparison{sessions, races, files, forwards, clients} {
		for _, c := range group {
			t.Run(c.name, func(t *testing.T) {
				want, got := outcomeOf(t, direct, c.script), outcomeOf(t, s.Outside, c.script)
				if got != want || !strings.Contains(got.stdout, c.want) {
					t.Errorf("\nproxied: %#v\ndirect:  %#v\nboth should print %q", got, want, c.want)
				}
			})
		}
	}
}

type outcome struct {
	stdout, stderr string
	status         int
}

func outcomeOf(t *testing.T, on rig.Shell, script string) outcome {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := on.Command(ctx, prelude+script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if _ = cmd.Run(); ctx.Err() != nil {
		t.Errorf("%s it did not end", on.Prompt)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
