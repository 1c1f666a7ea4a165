package sshproxy

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// version starts with "OpenSSH" because OpenSSH sends eow@openssh.com only to
// such peers, and without it `ssh bastion yes | head` would never end.
const version = "SSH-2.0-OpenSSH_relay bastionctl"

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

// quickAck makes conn acknowledge at once. OpenSSH leaves Nagle's algorithm on
// while it logs in, so each delayed ACK would stall it for 40 ms.
func quickAck(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	return quickAckConn{conn, raw}
}

type quickAckConn struct {
	net.Conn
	raw syscall.RawConn
}

// Read sets the option again each time, because the kernel keeps clearing it.
func (c quickAckConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	return n, err
}
