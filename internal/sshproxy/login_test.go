package sshproxy

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
)

func TestLoginWithManyKeysIsOneLogLine(t *testing.T) {
	r := newRig(t)
	flags := ""
	for i := range 20 {
		r.newKey(fmt.Sprint("wrong", i))
		flags += fmt.Sprint(" -i wrong", i)
	}
	r.expect("ssh"+flags+" ada+a100@b id -un", result{stdout: "ada\n"})
	r.log.await(t, "logout")
	_, rest, _ := strings.Cut(r.log.String(), "msg=")
	want := "login user=ada from=127.0.0.1 key=" + ssh.FingerprintSHA256(r.userKey.PublicKey()) + " target=a100 node=gpu01\n"
	if !strings.HasPrefix(rest, want) || strings.Count(rest, "\n") != 2 {
		t.Errorf("got %q, want %q and the logout", rest, want)
	}
}

func TestAPauseIsNotTakenForAWrongKey(t *testing.T) {
	r := newRig(t, func(r *rig) { r.checkErr = ErrPaused })
	r.expect("ssh -o LogLevel=INFO b true 2>&1 | grep -c 'bastion: logins are paused'", result{stdout: "1\n"})
}

func TestASilentNodeIsPassedOverAndTheNoticeComesOnce(t *testing.T) {
	r := newRig(t, func(r *rig) { r.dead, r.route.Notice = netip.MustParseAddrPort("127.0.0.1:1"), "you moved" })
	r.expect("ssh -fNM -S master b 2>/dev/null >&2; ssh -S master b echo one; ssh -S master b echo two; ssh -qS master -O exit b", result{"one\ntwo\n", "bastion: you moved\n", 0})
}

func TestAClientWithNoSessionIsToldWhy(t *testing.T) {
	r := newRig(t, func(r *rig) { r.admitErr = errors.New("no node is up") })
	r.expectFailure("ssh -N -L 7001:localhost:80 b", "bastion: no node is up")
}

func TestAWrongKeyIsRefused(t *testing.T) {
	r := newRig(t)
	r.newKey("user")
	r.expectFailure("ssh b true", "Permission denied (publickey)")
	r.log.await(t, `msg="login refused" user=ada from=127.0.0.1 reason="the key is not listed"`)
}

func TestTheUserIsToldWhy(t *testing.T) {
	for reason, spoil := range map[string]func(*rig){
		"bastion: no node is up wait": func(r *rig) { r.admitErr = errors.New("no node is up\nwait") },
		"host key mismatch":           func(r *rig) { r.route.HostKey = r.ca.PublicKey().Marshal() },
		"unable to authenticate":      func(r *rig) { r.ca = r.newKey("stranger") },
		"connection refused":          func(r *rig) { r.route.Address = netip.MustParseAddrPort("127.0.0.1:1") },
		"does not answer": func(r *rig) {
			r.server.limits.dial = 200 * time.Millisecond
			r.route.Address = serve(r.t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t, spoil)
			r.expectFailure("ssh b true", reason)
			r.expectFailure("ssh -q -tt b", reason)
			r.log.await(t, "login refused")
		})
	}
}

func TestTheNodeEnforcesTheGrant(t *testing.T) {
	r := newRig(t, func(r *rig) { r.grant = accounts.Grant{Command: `echo "forced $SSH_ORIGINAL_COMMAND"`} })
	r.expect("ssh b id", result{stdout: "forced id\n"})
	r.expectFailure("ssh -tt b id", "PTY allocation request failed")
	r.expectFailure("ssh -o ExitOnForwardFailure=yes -N -R 7003:127.0.0.1:1 b", "remote port forwarding failed")
	if _, err := r.dial().Dial("tcp", r.route.Address.String()); !strings.Contains(fmt.Sprint(err), "administratively prohibited") {
		t.Errorf("forwarding: got %v", err)
	}
}

func TestNoSHA1(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	check(t, err)
	r := newRig(t, func(r *rig) { r.server.HostKeys = []ssh.Signer{signer} })
	r.expect("ssh b true", result{})
	for _, flags := range []string{"-o HostKeyAlgorithms=ssh-rsa", "-c aes128-ctr -m hmac-sha1", "-o KexAlgorithms=diffie-hellman-group14-sha1"} {
		if got := r.run("ssh -o LogLevel=INFO " + flags + " b true"); !strings.Contains(got.stderr, "no matching") {
			t.Errorf("%s: got %#v", flags, got)
		}
	}
}

func TestWaitingConnectionsAreLimited(t *testing.T) {
	r := newRig(t, func(r *rig) { r.server.limits.pendingPerSource, r.server.limits.handshake = 1, time.Second })
	greeted := func(source string) (net.Conn, bool) {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).Dial("tcp", r.address)
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		_, err = conn.Read(make([]byte, 1))
		return conn, err == nil
	}
	idle, first := greeted("127.0.0.2")
	_, second := greeted("127.0.0.2")
	_, other := greeted("127.0.0.3")
	if !first || second || !other {
		t.Errorf("greeted the first: %t, the second: %t, another source: %t", first, second, other)
	}
	if _, err := io.Copy(io.Discard, idle); err != nil {
		t.Errorf("the idle connection was not closed: %v", err)
	}
}

func TestAFullLobbyEvictsFromTheBusiestSource(t *testing.T) {
	l := newLobby(3, 2)
	var story []string
	for _, addr := range []string{"192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.2"} {
		_, err := l.enter(netip.MustParseAddr(addr), func() { story = append(story, "evicted "+addr) })
		if err != nil {
			story = append(story, "refused "+addr)
		}
	}
	if got := strings.Join(story, ", "); got != "refused 2001:db8::3, evicted 2001:db8::1" || l.total != 3 {
		t.Errorf("got %s, with %d waiting", got, l.total)
	}
}

func TestCertify(t *testing.T) {
	r := &rig{t: t, dir: t.TempDir()}
	ca, key := r.newKey("ca"), r.newKey("proxy").PublicKey().Marshal()
	source, now := netip.MustParseAddr("10.20.0.1"), time.Unix(1000, 0)
	wire, err := Certify(ca, key, "ada", accounts.Grant{Command: "true", X11Forwarding: true, UserRC: true}, source, now)
	check(t, err)
	parsed, err := ssh.ParsePublicKey(wire)
	check(t, err)
	c := parsed.(*ssh.Certificate)
	got := fmt.Sprint(c.ValidPrincipals, c.ValidAfter, c.ValidBefore, c.CriticalOptions, c.Extensions)
	if want := "[ada] 700 1300 map[force-command:true source-address:10.20.0.1/32] map[permit-X11-forwarding: permit-user-rc:]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for _, c := range []struct {
		key    []byte
		user   string
		source netip.Addr
	}{{key, "root", source}, {key, "", source}, {key, "ada", netip.Addr{}}, {wire, "ada", source}, {nil, "ada", source}} {
		if _, err := Certify(ca, c.key, c.user, accounts.Grant{}, c.source, now); err == nil {
			t.Errorf("certified %+v", c)
		}
	}
}
