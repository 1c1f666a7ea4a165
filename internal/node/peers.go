package node

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"bastionctl/images"
	"bastionctl/internal/wire"
)

// peers is a node's place among those that pass an image on.
type peers struct {
	key    ed25519.PrivateKey
	relay  images.Relay
	route  images.Route
	served atomic.Pointer[[]ed25519.PublicKey]
}

func newPeers(key ed25519.PrivateKey, bastion images.Source, complain func(string, error)) *peers {
	p := &peers{key: key, relay: images.Relay{Cache: Cache}, route: images.Route{Bastion: bastion, Complain: complain}}
	p.served.Store(new([]ed25519.PublicKey))
	return p
}

// follow takes the place that the bastion names.
func (p *peers) follow(wanted wire.Wanted) {
	p.served.Store(&wanted.Serves)
	var source images.Source
	if config, err := wire.ClientTLS(wanted.Source.Key, p.key); err == nil && wanted.Source.Key != nil {
		address := netip.AddrPortFrom(wanted.Source.IP, wire.PeerPort)
		source = images.Source{Peer: wanted.Source.Name, Client: httpClient(config, dialer(0).DialContext), URL: "https://" + address.String()}
	}
	p.route.Follow(source)
	p.route.Pause(wanted.Pause)
}

// serve gives images only to the nodes that the bastion has named.
func (p *peers) serve(ctx context.Context) error {
	config, err := wire.ServerTLS(p.key)
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp4", fmt.Sprint(":", wire.PeerPort), config)
	if err != nil {
		return err
	}
	relay := p.relay.Handler()
	server := &http.Server{
		ReadHeaderTimeout: wire.Silence, IdleTimeout: wire.Silence, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller := wire.PeerKey(r.TLS)
			if caller == nil || !slices.ContainsFunc(*p.served.Load(), func(key ed25519.PublicKey) bool { return key.Equal(caller) }) {
				http.Error(w, "the bastion has not sent you here", http.StatusForbidden)
				return
			}
			relay.ServeHTTP(w, r)
		}),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
