package sshproxy

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"bastionctl/internal/accounts"
	"bastionctl/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

// rig is a proxy in front of a real sshd with the account ada. It is its own Gatekeeper.
type rig struct {
	t       *testing.T
	dir     string
	address string // of the proxy
	log     transcript
	ca      ssh.Signer
	userKey ssh.Signer
	stop    func() // ends Serve and waits for it

	// An option of newRig may change these.
	server             Server
	route              Route
	grant              accounts.Grant
	checkErr, admitErr error
	dead               netip.AddrPort // of a node that is picked first, if set
}

func newRig(t *testing.T, options ...func(*rig)) *rig {
	dir, err := os.MkdirTemp("/run", "")
	check(t, err)
	check(t, os.Chown(dir, 1500, 1500))
	r := &rig{t: t, dir: dir, grant: accounts.Grant{PTY: true, PortForwarding: true, AgentForwarding: true}}
	r.ca, r.userKey = r.newKey("ca"), r.newKey("user")
	r.route = Route{Node: "gpu01", HostKey: r.newKey("node").PublicKey().Marshal(), Address: r.startSSHD()}
	r.server = Server{
		HostKeys: []ssh.Signer{r.newKey("bastion")}, Gatekeeper: r,
		Log: slog.New(slog.NewTextHandler(&r.log, nil)), limits: defaultLimits(),
	}
	for _, option := range options {
		option(r)
	}
	l := listen(t)
	r.address = l.Addr().String()
	r.write("known_hosts", "bastion "+string(ssh.MarshalAuthorizedKey(r.server.HostKeys[0].PublicKey())))
	r.write("ssh_config", fmt.Sprintf(`HostName 127.0.0.1
Port %d
User ada
HostKeyAlias bastion
UserKnownHostsFile %s/known_hosts
IdentityFile %[2]s/user
IdentityAgent none
BatchMode yes
LogLevel ERROR
`, l.Addr().(*net.TCPAddr).Port, dir))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- r.server.Serve(ctx, l) }()
	r.stop = sync.OnceFunc(func() { cancel(); check(t, <-served) })
	t.Cleanup(r.stop)
	return r
}

func (r *rig) Check(_ context.Context, login Login) (accounts.Grant, error) {
	if login.User != "ada" || !bytes.Equal(login.Key, r.userKey.PublicKey().Marshal()) {
		return accounts.Grant{}, accounts.ErrUnknownKey
	}
	return r.grant, r.checkErr
}

func (r *rig) Network(context.Context) Network { return network }

var network = Network{
	Bastion: netip.MustParseAddr("10.20.0.1"), Nodes: map[string]netip.Addr{"gpu01": netip.MustParseAddr("10.20.0.11")},
	Private: []netip.Prefix{netip.MustParsePrefix("10.20.0.0/24")},
}

func (r *rig) Admit(_ context.Context, login Login, proxyKey []byte) (route Route, err error) {
	route = r.route
	if r.dead.IsValid() && login.Silent != "dead" {
		route.Node, route.Address = "dead", r.dead
	}
	route.Certificate, err = Certify(r.ca, proxyKey, login.User, r.grant, netip.MustParseAddr("127.0.0.1"), time.Now())
	return route, errors.Join(err, r.admitErr)
}

// startSSHD runs sshd as inetd would, so that it is ready at once.
func (r *rig) startSSHD() netip.AddrPort {
	r.write("passwd", "root:*:0:0::/:/bin/sh\nsshd:*:102:65534::/:/bin/false\nada:*:1500:1500::"+r.dir+":/bin/sh\n")
	check(r.t, os.Chmod(r.dir+"/passwd", 0o644))
	check(r.t, unix.Mount(r.dir+"/passwd", "/etc/passwd", "", unix.MS_BIND, ""))
	r.t.Cleanup(func() { check(r.t, unix.Unmount("/etc/passwd", unix.MNT_DETACH)) })
	check(r.t, os.MkdirAll("/run/sshd", 0o755))
	r.write("sshd_config", fmt.Sprintf("HostKey %s/node\nTrustedUserCAKeys %[1]s/ca.pub\nSubsystem sftp internal-sftp\nPrintLastLog no\nPrintMotd no\n", r.dir))
	return serve(r.t, func(conn net.Conn) {
		socket, err := conn.(*net.TCPConn).File()
		if err != nil {
			return
		}
		defer socket.Close()
		sshd := exec.Command("/usr/sbin/sshd", "-i", "-f", r.dir+"/sshd_config", "-E", r.dir+"/sshd.log")
		sshd.Stdin, sshd.Stdout = socket, socket
		_ = sshd.Run()
	})
}

func (r *rig) newKey(name string) ssh.Signer {
	_, private, err := ed25519.GenerateKey(nil)
	check(r.t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	check(r.t, err)
	signer, err := ssh.NewSignerFromKey(private)
	check(r.t, err)
	r.write(name, string(pem.EncodeToMemory(block)))
	r.write(name+".pub", string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	return signer
}

func (r *rig) write(name, text string) {
	check(r.t, os.WriteFile(r.dir+"/"+name, []byte(text), 0o600))
}

// command is a script in which ssh and scp go to the proxy, whatever host they name.
func (r *rig) command(script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	r.t.Cleanup(cancel)
	const prelude = `ssh() { command ssh -F ssh_config "$@"; }; scp() { command scp -F ssh_config "$@"; }; `
	cmd := exec.CommandContext(ctx, "bash", "-c", prelude+script)
	cmd.Dir, cmd.WaitDelay = r.dir, time.Second
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func (r *rig) run(script string) result {
	var stdout, stderr strings.Builder
	cmd := r.command(script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (r *rig) expect(script string, want result) {
	r.t.Helper()
	if got := r.run(script); got != want {
		r.t.Errorf("%s\ngot  %#v\nwant %#v\nlog: %s", script, got, want, &r.log)
	}
}

// expectFailure wants status 255, no output, and one line on stderr.
func (r *rig) expectFailure(script, reason string) {
	r.t.Helper()
	got := r.run(script)
	if got.status != 255 || got.stdout != "" || !strings.Contains(got.stderr, reason) || strings.Count(got.stderr, "\n") != 1 {
		r.t.Errorf("%s\ngot %#v, want a failure with %q", script, got, reason)
	}
}

// transcript is output that a test can wait on.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) await(t *testing.T, want string) {
	t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for tick := time.Tick(5 * time.Millisecond); !strings.Contains(s.String(), want); {
		if (<-tick).After(deadline) {
			t.Fatalf("no %q in %q", want, s)
		}
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func serve(t *testing.T, handle func(net.Conn)) netip.AddrPort {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); handle(conn) }()
		}
	}()
	return netip.MustParseAddrPort(l.Addr().String())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
