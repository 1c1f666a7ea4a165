package node

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/internal/wire"
)

const maxBinary = 256 << 20

// client talks to the bastion.
type client struct {
	url        string
	enrolPath  string
	http       *http.Client
	privileged *http.Client // from a port that only root can use
}

// newClient takes a nil key for a node that has none yet.
func newClient(params wire.Params, key ed25519.PrivateKey) (*client, error) {
	config, err := wire.ClientTLS(params.BastionKey, key)
	return &client{
		url:       "https://" + netip.AddrPortFrom(params.Bastion, wire.Port).String(),
		enrolPath: wire.EnrolPath + params.Node.String(),
		http:      httpClient(config, dialer(0).DialContext), privileged: httpClient(config, dialPrivileged),
	}, err
}

func httpClient(config *tls.Config, dial func(context.Context, string, string) (net.Conn, error)) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext: dial, TLSClientConfig: config, DisableKeepAlives: true,
		TLSHandshakeTimeout: wire.Silence, ResponseHeaderTimeout: time.Minute,
	}}
}

// dialer makes connections that fail soon after the bastion vanishes.
func dialer(fromPort int) *net.Dialer {
	return &net.Dialer{
		Timeout:         5 * time.Second,
		LocalAddr:       &net.TCPAddr{Port: fromPort},
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: wire.Heartbeat, Interval: wire.Heartbeat},
		Control: func(_, _ string, conn syscall.RawConn) (err error) {
			controlErr := conn.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(wire.Silence.Milliseconds()))
			})
			return errors.Join(controlErr, err)
		},
	}
}

func dialPrivileged(ctx context.Context, network, address string) (conn net.Conn, err error) {
	for range 20 {
		if conn, err = dialer(512+rand.IntN(512)).DialContext(ctx, network, address); !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return conn, err
}

// refusal is the bastion's "no", with its reason.
type refusal string

func (r refusal) Error() string { return "the bastion refuses: " + string(r) }

func (c *client) do(ctx context.Context, via *http.Client, method, path string, header http.Header, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	resp, err := via.Do(req)
	if err != nil || resp.StatusCode < http.StatusBadRequest {
		return resp, err
	}
	defer resp.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
	return nil, refusal(bytes.TrimSpace(reason))
}

// apply asks for the order that lets a node with no key write its disk.
func (c *client) apply(ctx context.Context, report wire.Report) (order wire.Order, err error) {
	report.Log = bootLines()
	err = c.post(ctx, c.enrolPath, report, &order)
	return order, err
}

// post is for a caller whose only proof is its port.
func (c *client) post(ctx context.Context, path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	resp, err := c.do(ctx, c.privileged, http.MethodPost, path, nil, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(answer)
}

func (c *client) enrol(ctx context.Context) error {
	resp, err := c.do(ctx, c.privileged, http.MethodPut, c.enrolPath, nil, nil)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Upgrade is the error with which init and the agent stop when the bastion
// runs another binary. They are to start that one in their place.
type Upgrade struct{ Binary []byte }

func (*Upgrade) Error() string { return "the bastion runs another version of bastionctl" }

// checkVersion returns an *Upgrade unless etag names the bastion's binary.
func (c *client) checkVersion(ctx context.Context, etag string) error {
	resp, err := c.do(ctx, c.http, http.MethodGet, wire.BinaryPath, http.Header{"If-None-Match": {etag}}, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotModified {
		return nil
	}
	content, err := io.ReadAll(io.LimitReader(resp.Body, maxBinary))
	if err != nil {
		return err
	}
	if wire.NewBinary(content).ETag != resp.Header.Get("ETag") {
		return errors.New("the bastion's binary does not match its hash")
	}
	return &Upgrade{content}
}

// openLink also returns the bastion's time.
func (c *client) openLink(ctx context.Context) (io.ReadWriteCloser, time.Time, error) {
	resp, err := c.do(ctx, c.http, http.MethodGet, wire.LinkPath, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"bastion"}}, nil)
	if err != nil {
		return nil, time.Time{}, err
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if !ok || err != nil {
		resp.Body.Close()
		return nil, time.Time{}, fmt.Errorf("opening the link: unexpected answer %s", resp.Status)
	}
	return conn, now, nil
}
