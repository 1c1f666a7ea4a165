package node

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
	"bastionctl/nfs"
	"bastionctl/power"
)

func checkMounts(ctx context.Context, mounts []nfs.Mount) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, mount := range mounts {
		err = errors.Join(err, mount.Ensure(ctx))
	}
	return err
}

// sshd watches the node's own SSH server.
type sshd struct {
	hostKey ed25519.PublicKey
	met     bool // it has shown the right key since it began to listen
}

func (s *sshd) check() error {
	if _, err := os.Stat("/run/nologin"); err == nil {
		return errors.New("the system allows no logins yet")
	}
	// Reading the socket table costs sshd no process and its log no line.
	if sockets, _ := os.ReadFile("/proc/net/tcp"); s.met && bytes.Contains(sockets, []byte(":0016 00000000:0000 0A")) {
		return nil
	}
	err := s.meet()
	s.met = err == nil
	return err
}

func (s *sshd) meet() error {
	conn, err := net.Dial("tcp", "127.0.0.1:22")
	if err != nil {
		return errors.New("sshd is not listening")
	}
	defer conn.Close()
	var shown ssh.PublicKey
	config := &ssh.ClientConfig{
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			shown = key
			return errors.New("seen enough")
		},
	}
	if err = conn.SetDeadline(time.Now().Add(10 * time.Second)); err == nil {
		_, _, _, err = ssh.NewClientConn(conn, "", config)
	}
	if shown == nil {
		return fmt.Errorf("sshd does not answer: %w", err)
	}
	if !bytes.HasSuffix(shown.Marshal(), s.hostKey) {
		return errors.New("sshd shows a host key that is not the node's")
	}
	return nil
}

// activeUsers returns the uids of the cluster's users who have a process here.
func activeUsers(roster accounts.Roster) (uids []int) {
	processes, _ := filepath.Glob("/proc/[0-9]*") // fails only on a bad pattern
	owners := map[int]bool{}
	for _, process := range processes {
		if info, err := os.Stat(process); err == nil {
			owners[int(info.Sys().(*syscall.Stat_t).Uid)] = true
		}
	}
	for _, user := range roster.Users {
		if owners[user.UID] {
			uids = append(uids, user.UID)
		}
	}
	return uids
}

// Interface returns the network card with an address.
func Interface(mac string) (net.Interface, error) {
	all, err := net.Interfaces()
	i := slices.IndexFunc(all, func(iface net.Interface) bool { return iface.HardwareAddr.String() == mac })
	if i < 0 {
		return net.Interface{}, errors.Join(err, fmt.Errorf("no network card has the address %s: the image may lack its driver", mac))
	}
	return all[i], nil
}

// Arm has the network card wake the machine. Many forget that at each boot.
func Arm(mac string) error {
	iface, err := Interface(mac)
	if err != nil {
		return err
	}
	return power.Arm(iface.Name)
}
