package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"bastionctl/internal/accounts"
	"bastionctl/internal/api"
	"bastionctl/internal/sshproxy"
)

// restartTime is how long a login waits for a daemon that is away.
const restartTime = 20 * time.Second

// gatekeeper is the proxy's way to the daemon.
type gatekeeper struct {
	client *api.Client

	mu      sync.Mutex // guards all below
	network api.Network
	fetched time.Time
}

// patiently repeats a call until the daemon answers it, one way or the other.
func patiently[In, Out any](ctx context.Context, client *api.Client, endpoint api.Endpoint[In, Out], in In) (Out, error) {
	for deadline := time.Now().Add(restartTime); ; time.Sleep(100 * time.Millisecond) {
		out, err := endpoint.Call(ctx, client, in)
		if _, refused := errors.AsType[*api.Error](err); err == nil || refused {
			return out, err
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return out, sshproxy.ErrPaused
		}
	}
}

func (g *gatekeeper) Check(ctx context.Context, login sshproxy.Login) (accounts.Grant, error) {
	grant, err := patiently(ctx, g.client, api.CheckLogin, api.Login(login))
	return accounts.Grant(grant), err
}

func (g *gatekeeper) Admit(ctx context.Context, login sshproxy.Login, proxyKey []byte) (sshproxy.Route, error) {
	route, err := patiently(ctx, g.client, api.AdmitLogin, api.Admission{Login: api.Login(login), ProxyKey: proxyKey})
	return sshproxy.Route(route), err
}

// Network falls back on the last answer, so that forwards work while the daemon is away.
func (g *gatekeeper) Network(ctx context.Context) sshproxy.Network {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.fetched) > time.Second {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if network, err := api.GetNetwork.Call(ctx, g.client, api.None{}); err == nil {
			g.network = network
		}
		g.fetched = time.Now()
	}
	return sshproxy.Network(g.network)
}
