package sshproxy

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"
)

// version starts with "OpenSSH" because OpenSSH sends eow@openssh.com only to
// such peers, and without it `ssh bastion yes | head` would never end.
const (
	version     = "SSH-2.0-OpenSSH_relay bastionctl"
	versionLine = version + "\r\n"
)

// algorithms are those of both legs: the library's sound ones, less SHA-1.
func algorithms() ssh.Config {
	supported := ssh.SupportedAlgorithms()
	return ssh.Config{
		KeyExchanges: supported.KeyExchanges,
		Ciphers:      supported.Ciphers,
		MACs:         slices.DeleteFunc(supported.MACs, func(mac string) bool { return mac == ssh.HMACSHA1 }),
	}
}

func serverConfig(hostKeys []ssh.Signer) (ssh.ServerConfig, error) {
	config := ssh.ServerConfig{
		Config:                  algorithms(),
		ServerVersion:           version,
		PublicKeyAuthAlgorithms: ssh.SupportedAlgorithms().PublicKeyAuths,
		MaxAuthTries:            32, // every key in an agent costs a try
	}
	if len(hostKeys) == 0 {
		return config, errors.New("the SSH proxy has no host key")
	}
	for _, key := range hostKeys {
		key, err := withoutSHA1(key)
		if err != nil {
			return config, fmt.Errorf("using the RSA host key: %w", err)
		}
		config.AddHostKey(key)
	}
	return config, nil
}

func withoutSHA1(key ssh.Signer) (ssh.Signer, error) {
	if key.PublicKey().Type() != ssh.KeyAlgoRSA {
		return key, nil
	}
	signer, ok := key.(ssh.AlgorithmSigner)
	if !ok {
		return nil, errors.New("it can sign only with SHA-1")
	}
	return ssh.NewSignerWithAlgorithms(signer, []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256})
}
