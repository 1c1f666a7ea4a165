package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// ServerTLS proves the server's key and asks for the caller's. Handlers decide
// what that key is worth.
func ServerTLS(key ed25519.PrivateKey) (*tls.Config, error) {
	certificates, err := carry(key)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: certificates, ClientAuth: tls.RequestClientCert}, err
}

// ClientTLS accepts only the server's key, and proves the node's if it has one.
func ClientTLS(server ed25519.PublicKey, key ed25519.PrivateKey) (*tls.Config, error) {
	certificates, err := carry(key)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: certificates,
		// The pin replaces the usual checks, which need a right clock.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !server.Equal(PeerKey(&state)) {
				return errors.New("the server is not this node's bastion or peer: its key differs")
			}
			return nil
		},
	}, err
}

// PeerKey returns the key that the other end has proven, if any.
func PeerKey(state *tls.ConnectionState) ed25519.PublicKey {
	if state == nil || len(state.PeerCertificates) == 0 {
		return nil
	}
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}

// carry wraps a key in a certificate that says nothing else.
func carry(key ed25519.PrivateKey) ([]tls.Certificate, error) {
	if key == nil {
		return nil, nil
	}
	blank := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, key.Public(), key)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, err
}
