package sshproxy

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

func TestCommands(t *testing.T) {
	r := newRig(t)
	for script, want := range map[string]result{
		`ssh b 'id -un; echo oops >&2; exit 3'`:              {"ada\n", "oops\n", 3},
		`ssh b 'kill -TERM $$'`:                              {"", "", 255},
		`echo in | ssh b 'cat; echo end'`:                    {"in\nend\n", "", 0},
		`echo in | ssh b 'exec >&- 2>&-; cat >sink; exit 7'`: {"", "", 7},
		`ssh b yes 2>/dev/null | head -1`:                    {"y\n", "", 0},
		`ssh b 'head -c 5M /dev/zero >&2' 2>&1 >&- | wc -c`:  {"5242880\n", "", 0},
		`ssh -v b true 2>&1 | grep -c hostkeys-00`:           {"0\n", "", 1},
		`ssh-agent sh -c 'ssh-add -q user; ssh -F ssh_config -o IdentityAgent=SSH_AUTH_SOCK -A b ssh-add -l' | wc -l`: {"1\n", "", 0},
	} {
		r.expect(script, want)
	}
}

func TestExitCodesInParallel(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			for range 3 {
				r.expect(fmt.Sprintf(`ssh b 'cat; echo out; echo err >&2; exit %d'`, i), result{"out\n", "err\n", i})
			}
		})
	}
	wg.Wait()
}

func (r *rig) clientConfig() *ssh.ClientConfig {
	return &ssh.ClientConfig{
		User: "ada", Auth: []ssh.AuthMethod{ssh.PublicKeys(r.userKey)}, HostKeyCallback: ssh.FixedHostKey(r.server.HostKeys[0].PublicKey()),
	}
}

func (r *rig) dial() *ssh.Client {
	client, err := ssh.Dial("tcp", r.address, r.clientConfig())
	check(r.t, err)
	r.t.Cleanup(func() { client.Close() })
	return client
}

// The library's client, unlike ssh, fails if the reply to exec is lost.
func TestManySessionsOnOneConnection(t *testing.T) {
	client := newRig(t).dial()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 100 {
				session, err := client.NewSession()
				if err != nil {
					t.Error(err)
					return
				}
				if out, err := session.Output("echo out; exit 7"); string(out) != "out\n" || fmt.Sprint(err) != "Process exited with status 7" {
					t.Errorf("got %q, %v", out, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestSignalsPassBothWays(t *testing.T) {
	session, err := newRig(t).dial().NewSession()
	check(t, err)
	var out transcript
	session.Stdout = &out
	check(t, session.Start("echo ready; exec sleep 30"))
	out.await(t, "ready")
	check(t, session.Signal(ssh.SIGTERM))
	if err := session.Wait(); !strings.Contains(fmt.Sprint(err), `signal "TERM"`) {
		t.Errorf("got %v", err)
	}
}

func TestBulkData(t *testing.T) {
	r := newRig(t)
	// The race detector makes the default cipher, which is pure Go, crawl.
	r.expect(`echo Ciphers aes128-gcm@openssh.com >>ssh_config
		head -c 50M /dev/urandom >big; ssh -o RekeyLimit=16M b cat <big | cmp - big &&
		head -c 3M big >small && scp small b:up && scp b:up down && scp -O down b:old && cmp small old; s=$?; rm big; exit $s`, result{})
}

func TestForwarding(t *testing.T) {
	r := newRig(t)
	// It answers only after EOF, so the half-close must get through.
	counter := serve(t, func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, n)
	})
	var out transcript
	cmd := r.command(fmt.Sprintf("ssh -o ExitOnForwardFailure=yes -L 7001:%s -R 7002:%[1]s b 'echo ready; cat'", counter))
	cmd.Stdout, cmd.Stderr = &out, &out
	stdin, err := cmd.StdinPipe()
	check(t, err)
	check(t, cmd.Start())
	out.await(t, "ready")
	for _, address := range []string{"127.0.0.1:7001", "127.0.0.1:7002"} {
		conn, err := net.Dial("tcp", address)
		check(t, err)
		check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		fmt.Fprint(conn, "hello")
		check(t, conn.(*net.TCPConn).CloseWrite())
		if got, err := io.ReadAll(conn); string(got) != "5" || err != nil {
			t.Errorf("%s: got %q, %v", address, got, err)
		}
		conn.Close()
	}
	stdin.Close()
	check(t, cmd.Wait())
}

func openTerminal(t *testing.T) (master, slave *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	check(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	check(t, err)
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { slave.Close(); master.Close() })
	return master, slave
}

func TestTerminalResizesAndInterrupts(t *testing.T) {
	r := newRig(t)
	master, slave := openTerminal(t)
	resize := func(rows, columns uint16) {
		check(t, unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
	}
	resize(24, 80)
	var out transcript
	cmd := r.command(`ssh -t b 'trap "stty size" WINCH; trap "exit 9" INT; stty size; while :; do sleep 0.05; done'`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, cmd.Start())
	out.await(t, "24 80")
	resize(50, 200)
	out.await(t, "50 200")
	fmt.Fprint(master, "\x03")
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("got %v after %q", err, &out)
	}
}

func TestClientKeepalivesAreAnswered(t *testing.T) {
	if _, _, err := newRig(t).dial().SendRequest("keepalive@openssh.com", true, nil); err != nil {
		t.Error(err)
	}
}

// cable carries what the node sends until it is cut, and then swallows it.
type cable struct {
	io.Writer
	cut *atomic.Bool
}

func (c cable) Write(p []byte) (int, error) {
	if c.cut.Load() {
		return len(p), nil
	}
	return c.Writer.Write(p)
}

func TestAVanishedNodeEndsTheSession(t *testing.T) {
	var cut atomic.Bool
	r := newRig(t, func(r *rig) {
		r.server.limits.keepalive, r.server.limits.silence = 20*time.Millisecond, 2*time.Second
		sshd := r.route.Address.String()
		r.route.Address = serve(t, func(proxy net.Conn) {
			if node, err := net.Dial("tcp", sshd); err == nil {
				defer node.Close()
				go func() { _, _ = io.Copy(cable{proxy, &cut}, node) }()
				_, _ = io.Copy(node, proxy)
			}
		})
	})
	var stdout, stderr transcript
	cmd := r.command("ssh b 'echo ready; sleep 30'")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	check(t, cmd.Start())
	stdout.await(t, "ready")
	var tunnelSaid transcript
	tunnel := r.command("ssh -v -N -R 7004:localhost:1 b")
	tunnel.Stderr = &tunnelSaid
	check(t, tunnel.Start())
	tunnelSaid.await(t, "remote forward success")
	cut.Store(true)
	_ = tunnel.Wait()
	tunnelSaid.await(t, "bastion: lost the connection to gpu01")
	_ = cmd.Wait()
	got := result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if want := (result{"ready\n", "bastion: lost the connection to gpu01; log in again\n", 255}); got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestStoppingClosesEverything(t *testing.T) {
	r := newRig(t)
	session, err := r.dial().NewSession()
	check(t, err)
	check(t, session.Start("sleep 30"))
	r.stop()
	if err := session.Wait(); err == nil {
		t.Error("the session ended well")
	}
	if _, err := net.Dial("tcp", r.address); err == nil {
		t.Error("the port is still open")
	}
}
