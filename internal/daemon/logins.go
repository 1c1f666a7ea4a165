package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
	"bastionctl/internal/api"
	"bastionctl/internal/cluster"
	"bastionctl/internal/durable"
	"bastionctl/internal/host"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/keys"
	"bastionctl/internal/sshproxy"
)

const (
	keyDir     = host.StateDir + "/keys"
	hostKeyDir = keyDir + "/ssh"
)

// adoptHostKeys copies sshd's keys for the proxy, once, so that people who
// knew this machine before see no warning when the proxy takes its port.
func adoptHostKeys(ctx context.Context) error {
	own := filepath.Join(hostKeyDir, ssh.KeyAlgoED25519)
	if _, err := os.Stat(own); err == nil {
		return nil
	}
	sshd, err := hostssh.Read(ctx)
	if err != nil {
		return err
	}
	for _, path := range sshd.HostKeys {
		pem, _ := os.ReadFile(path) // sshd too passes over a key that it cannot use
		if key, err := ssh.ParsePrivateKey(pem); err == nil {
			if err := durable.WriteFile(filepath.Join(hostKeyDir, key.PublicKey().Type()), pem, 0o600); err != nil {
				return err
			}
		}
	}
	_, err = keys.Ensure(own)
	return err
}

func hostKeys(context.Context, api.None) (pems [][]byte, err error) {
	files, err := filepath.Glob(hostKeyDir + "/[^.]*")
	for _, file := range files {
		pem, readErr := os.ReadFile(file)
		pems, err = append(pems, pem), errors.Join(err, readErr)
	}
	return pems, err
}

func (d *daemon) network(context.Context, api.None) (api.Network, error) {
	network := api.Network{Bastion: d.cfg.Network.Address.Addr(), Nodes: map[string]netip.Addr{}, Private: host.PrivateNetworks(d.cfg)}
	for _, n := range d.cluster.Nodes() {
		network.Nodes[n.Name] = n.IP
	}
	return network, nil
}

func (d *daemon) authorize(login api.Login) (accounts.User, accounts.Grant, error) {
	directory := d.keeper.latest.Load().directory
	user, known := directory.User(login.User)
	if !known {
		return user, accounts.Grant{}, errors.New("not a user of the cluster")
	}
	if standing := directory.Standing(user); standing != accounts.Active {
		return user, accounts.Grant{}, fmt.Errorf("the account is %s", standing)
	}
	key, err := ssh.ParsePublicKey(login.Key)
	if err != nil {
		return user, accounts.Grant{}, err
	}
	grant, err := host.Keyring(d.cfg).Authorize(accounts.Claim{User: user, Key: key, From: login.From, Time: time.Now()})
	return user, grant, err
}

func (d *daemon) checkLogin(_ context.Context, login api.Login) (api.Grant, error) {
	_, grant, err := d.authorize(login)
	return api.Grant(grant), err
}

func (d *daemon) admitLogin(ctx context.Context, admission api.Admission) (route api.Route, err error) {
	user, grant, err := d.authorize(admission.Login)
	if err != nil {
		return route, err
	}
	to, err := d.cluster.Place(ctx, cluster.Arrival{UID: user.UID, Admin: user.Admin, Target: admission.Login.Target, Silent: admission.Login.Silent})
	if err != nil {
		return route, err
	}
	return d.route(to, func(ca ssh.Signer, source netip.Addr, now time.Time) ([]byte, error) {
		return sshproxy.Certify(ca, admission.ProxyKey, user.Name, grant, source, now)
	})
}

// route returns the way to a node's sshd, with a certificate that is good from the bastion.
func (d *daemon) route(to cluster.Destination, certify func(ca ssh.Signer, source netip.Addr, now time.Time) ([]byte, error)) (route api.Route, err error) {
	hostKey, keyErr := ssh.NewPublicKey(to.HostKey)
	ca, caErr := ssh.NewSignerFromKey(d.userCA)
	if err := errors.Join(keyErr, caErr); err != nil {
		return route, err
	}
	route = api.Route{Node: to.Node, Address: to.Address, HostKey: hostKey.Marshal(), Notice: to.Notice}
	route.Certificate, err = certify(ca, d.cfg.Network.Address.Addr(), time.Now())
	return route, err
}
