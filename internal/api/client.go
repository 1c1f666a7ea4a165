package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// ErrNoDaemon means that the daemon could not be reached.
var ErrNoDaemon = errors.New("the daemon is not running: start it with `bastionctl install`, or see `journalctl -u bastion`")

// Client calls the daemon.
type Client struct{ http *http.Client }

// NewClient returns a client of the daemon at socket.
func NewClient(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, ErrNoDaemon
		}
		return conn, nil
	}
	// A kept connection would fail its next call after a restart of the daemon.
	return &Client{&http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Call makes the call. The daemon's own refusals are of type *Error.
func (e Endpoint[In, Out]) Call(ctx context.Context, c *Client, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	err = c.do(ctx, e.Method, e.Path, bytes.NewReader(body), decodeInto(&out))
	return out, err
}

// Import sends a tar archive of a root file system to become an image.
func (c *Client) Import(ctx context.Context, name string, archive io.Reader) (image Image, err error) {
	err = c.do(ctx, http.MethodPut, ImagePath+url.PathEscape(name), archive, decodeInto(&image))
	return image, err
}

// Export writes an image's root file system.
func (c *Client) Export(ctx context.Context, name string, root io.Writer) error {
	return c.do(ctx, http.MethodGet, ImagePath+url.PathEscape(name), nil, func(r io.Reader) error {
		if _, err := io.Copy(root, r); err != nil {
			return fmt.Errorf("copying the image %s: %w: if the disk has room, see `bastionctl events`", name, err)
		}
		return nil
	})
}

func decodeInto(out any) func(io.Reader) error {
	return func(r io.Reader) error { return json.NewDecoder(r).Decode(out) }
}

func (c *Client) do(ctx context.Context, method, path string, body io.Reader, read func(io.Reader) error) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://bastion"+path, body)
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return errors.Unwrap(err) // the URL means nothing to the user
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return read(resp.Body)
	}
	refusal := new(Error)
	if json.NewDecoder(resp.Body).Decode(refusal) != nil {
		return fmt.Errorf("the daemon answered %s: if it is older than this command, run `bastionctl install`", resp.Status)
	}
	return refusal
}
