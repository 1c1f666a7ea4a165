package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/keys"
	"bastionctl/internal/sshproxy"
	"bastionctl/internal/wire"
)

func (d *daemon) rescueNode(_ context.Context, request api.Rescue) (api.None, error) {
	n, err := d.oneNode(request.Node)
	switch {
	case err != nil:
		return api.None{}, err
	case request.End:
		return api.None{}, d.cluster.EndRescue(n.Name)
	case n.Rescue != "" && request.Image != "" && request.Image != n.Rescue:
		return api.None{}, fmt.Errorf("%s is in rescue with %s: end that first, with --end", n.Name, n.Rescue)
	case n.Rescue != "":
		return api.None{}, nil
	}
	return api.None{}, d.cluster.StartRescue(n.Name, request.Image)
}

func (d *daemon) hearRescue(r *http.Request, report wire.RescueReport) (any, error) {
	rescue, err := d.cluster.HearRescue(applicant(r), wire.PeerKey(r.TLS), report)
	rescue.UserCA = keys.Public(d.userCA)
	return rescue, err
}

func (d *daemon) inRescue(r *http.Request) bool {
	n, _ := d.cluster.ByIP(applicant(r).From.Addr())
	key, _ := d.cluster.RescueKeys(n.Name)
	return key != nil && key.Equal(wire.PeerKey(r.TLS))
}

// rescueLogin returns no host key until the node is ready for it.
func (d *daemon) rescueLogin(_ context.Context, request api.RescueLogin) (route api.Route, err error) {
	n, err := d.oneNode(request.Node)
	if err != nil {
		return route, err
	}
	if n.Rescue == "" {
		return route, fmt.Errorf("%s is no longer in rescue: if it started from its disk, put the network first in its boot order", n.Name)
	}
	to := cluster.Destination{Node: n.Name, Address: netip.AddrPortFrom(n.IP, 22), Notice: string(n.State) + ": " + cmp.Or(n.Cause, n.Detail)}
	if _, to.HostKey = d.cluster.RescueKeys(n.Name); to.HostKey == nil {
		return api.Route{Node: to.Node, Address: to.Address, Notice: to.Notice}, nil
	}
	return d.route(to, func(ca ssh.Signer, source netip.Addr, now time.Time) ([]byte, error) {
		return sshproxy.CertifyRoot(ca, request.Key, source, now)
	})
}
