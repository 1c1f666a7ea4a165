package sshproxy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

func TestWhereAForwardMayLead(t *testing.T) {
	for host, want := range map[string]string{
		"GPU01":              "10.20.0.11 gpu01 <nil>",
		"::ffff:10.20.0.11":  "10.20.0.11 gpu01 <nil>",
		"bastion":            "10.20.0.1  <nil>",
		"192.0.2.7":          "192.0.2.7  <nil>",
		"10.20.0.200":        "only to a node",
		"::ffff:10.20.0.200": "only to a node",
		"169.254.0.17":       "only to a node",
		"fe80::1%eth0":       "only to a node",
		"0x0a1400c8":         "no address",
		"10.20.200":          "no address",
		"":                   "no address",
	} {
		if got := fmt.Sprintln(network.locate(t.Context(), host)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", host, got, want)
		}
	}
}

func TestPermitsAreEnforcedAndForwardsLogged(t *testing.T) {
	hello := serve(t, func(conn net.Conn) { fmt.Fprint(conn, "hello") })
	r := newRig(t, func(r *rig) { r.grant.PermitOpen, r.grant.PermitListen = []string{hello.String()}, []string{"*:7005"} })
	r.expect(fmt.Sprintf("ssh -W %s b", hello), result{stdout: "hello"})
	r.expect("ssh -o ExitOnForwardFailure=yes -R 7005:localhost:1 b true", result{})
	r.expectFailure("ssh -o ExitOnForwardFailure=yes -R 7006:localhost:1 b true", "remote port forwarding failed")
	client := r.dial()
	for _, to := range [][2]string{{"tcp", r.route.Address.String()}, {"tcp", "gpu01:22"}, {"unix", "/run/any"}} {
		if _, err := client.Dial(to[0], to[1]); !strings.Contains(fmt.Sprint(err), "your key does not permit") {
			t.Errorf("%s: got %v", to, err)
		}
	}
	for _, line := range []string{"kind=direct-tcpip to=" + hello.String(), "kind=tcpip-forward on=localhost:7005\n", "on=localhost:7006 reason=", `reason="gpu01:22: your key`} {
		r.log.await(t, line)
	}
}

func TestAForwardOutlastsItsClientUntilAllIsDelivered(t *testing.T) {
	received := make(chan int64, 1)
	slow := serve(t, func(conn net.Conn) {
		_ = conn.(*net.TCPConn).CloseWrite()
		var total int64
		for n := int64(1); n > 0; total += n {
			time.Sleep(20 * time.Millisecond)
			n, _ = io.CopyN(io.Discard, conn, 256<<10)
		}
		received <- total
	})
	client := newRig(t).dial()
	channel, requests, err := client.OpenChannel("direct-tcpip", ssh.Marshal(directTCPIP{Host: "127.0.0.1", Port: uint32(slow.Port())}))
	check(t, err)
	_, err = channel.Write(make([]byte, 16<<20))
	check(t, errors.Join(err, channel.CloseWrite(), channel.Close()))
	ssh.DiscardRequests(requests) // until the close is confirmed
	client.Close()
	if n := <-received; n != 16<<20 {
		t.Errorf("%d bytes arrived", n)
	}
}

func TestAJumpNeedsNoNodeOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.expect(`echo in | ssh -o ProxyCommand='ssh -F ssh_config -W gpu01:22 b' b 'cat; exit 4'`, result{"in\n", "", 4})
	r.log.await(t, "target=gpu01 node=gpu01")
	if n := strings.Count(r.log.String(), "msg=login "); n != 1 {
		t.Errorf("%d logins to a node:\n%s", n, &r.log)
	}
	r = newRig(t, func(r *rig) { r.admitErr = errors.New("gpu01 is drained") })
	r.expectFailure(`ssh -o ProxyCommand='ssh -F ssh_config -W gpu01:22 b' b true`, "bastion: gpu01 is drained")
}

func TestChannelsAreLimited(t *testing.T) {
	client := newRig(t, func(r *rig) { r.server.limits.channels = 1 }).dial()
	_, err := client.NewSession()
	check(t, err)
	if _, err := client.NewSession(); !strings.Contains(fmt.Sprint(err), "may have 1 channels") {
		t.Errorf("got %v", err)
	}
}
