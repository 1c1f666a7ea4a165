package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/crypto/ssh"
)

// connect logs in to the node that the Gatekeeper picks. Its error is for the user.
func (p *proxy) connect(ctx context.Context, login Login) (node peer, name string, err error) {
	admitCtx, cancel := context.WithTimeout(ctx, p.limits.admit)
	defer cancel()
	route, err := p.gatekeeper.Admit(admitCtx, login, p.key.PublicKey().Marshal())
	if err != nil {
		return peer{}, "", err
	}
	if node, err = p.dial(ctx, login.User, route); err != nil {
		return peer{}, "", fmt.Errorf("cannot log in to %s (%w); try again, or tell the cluster's admin", route.Node, err)
	}
	return node, route.Node, nil
}

func (p *proxy) dial(ctx context.Context, user string, route Route) (peer, error) {
	config, err := clientConfig(user, route, p.key)
	if err != nil {
		return peer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, p.limits.dial)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", route.Address.String())
	if err != nil {
		return peer{}, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// Not NewClient, which would refuse the node's requests instead of passing them on.
	node, channels, requests, err := ssh.NewClientConn(quickAck(conn), route.Address.String(), config)
	if err != nil && ctx.Err() != nil {
		err = errors.New("its sshd does not answer")
	}
	return peer{node, channels, requests}, err
}

func clientConfig(user string, route Route, key ssh.Signer) (*ssh.ClientConfig, error) {
	hostKey, err := ssh.ParsePublicKey(route.HostKey)
	if err != nil {
		return nil, fmt.Errorf("reading its host key: %w", err)
	}
	signer, err := certSigner(route.Certificate, key)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate: %w", err)
	}
	return &ssh.ClientConfig{
		Config:          algorithms(),
		ClientVersion:   version,
		User:            user,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(hostKey),
		// Otherwise a node with several keys would show one that is not pinned.
		HostKeyAlgorithms: []string{hostKey.Type()},
	}, nil
}

func certSigner(wire []byte, key ssh.Signer) (ssh.Signer, error) {
	parsed, err := ssh.ParsePublicKey(wire)
	if err != nil {
		return nil, err
	}
	cert, ok := parsed.(*ssh.Certificate)
	if !ok {
		return nil, errors.New("it is a plain key")
	}
	return ssh.NewCertSigner(cert, key)
}
