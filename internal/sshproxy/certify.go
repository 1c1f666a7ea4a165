package sshproxy

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
)

// validity reaches both ways from now, for nodes whose clocks are a little off.
const validity = 5 * time.Minute

// Certify returns, in wire format, a certificate with which proxyKey can log in
// as user and do what grant allows. Source is the address that nodes see the
// proxy come from.
func Certify(ca ssh.Signer, proxyKey []byte, user string, grant accounts.Grant, source netip.Addr, now time.Time) ([]byte, error) {
	if user == "" || user == "root" {
		return nil, fmt.Errorf("no certificate is given for the user %q; log in as yourself and use sudo", user)
	}
	return certify(ca, proxyKey, user, grant, source, now)
}

// CertifyRoot is for the bastion's own root, and never for the proxy. It grants a terminal.
func CertifyRoot(ca ssh.Signer, key []byte, source netip.Addr, now time.Time) ([]byte, error) {
	return certify(ca, key, "root", accounts.Grant{PTY: true}, source, now)
}

func certify(ca ssh.Signer, proxyKey []byte, user string, grant accounts.Grant, source netip.Addr, now time.Time) ([]byte, error) {
	if !source.IsValid() {
		return nil, errors.New("a certificate needs the proxy's address")
	}
	key, err := ssh.ParsePublicKey(proxyKey)
	if err != nil {
		return nil, fmt.Errorf("reading the proxy's key: %w", err)
	}
	if key.Type() != ssh.KeyAlgoED25519 {
		return nil, fmt.Errorf("the proxy's key is %s, not Ed25519", key.Type())
	}
	cert := ssh.Certificate{
		Key:             key,
		CertType:        ssh.UserCert,
		KeyId:           "bastion:" + user,
		ValidPrincipals: []string{user},
		ValidAfter:      uint64(max(now.Add(-validity).Unix(), 0)),
		ValidBefore:     uint64(max(now.Add(validity).Unix(), 0)),
		Permissions:     permissions(grant, source.Unmap()),
	}
	if err := cert.SignCert(rand.Reader, ca); err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", user, err)
	}
	return cert.Marshal(), nil
}

func permissions(grant accounts.Grant, source netip.Addr) ssh.Permissions {
	p := ssh.Permissions{
		CriticalOptions: map[string]string{"source-address": netip.PrefixFrom(source, source.BitLen()).String()},
		Extensions:      map[string]string{},
	}
	if grant.Command != "" {
		p.CriticalOptions["force-command"] = grant.Command
	}
	for extension, granted := range grant.Extensions() {
		if *granted {
			p.Extensions[extension] = ""
		}
	}
	return p
}
