package hostssh

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
	"bastionctl/systemd"
)

// Where systemd listens for sshd, as on Ubuntu, the ports are ssh.socket's. Only
// some releases derive those from sshd's settings, so the socket gets a drop-in
// too, named to be read last.
const socketDropInPath = "/etc/systemd/system/ssh.socket.d/zz-bastion.conf"

func socketActivated(ctx context.Context) bool {
	if !systemd.Running() {
		return false
	}
	// Early in a boot it is enabled but not yet active. After a move that failed it may be neither.
	out, _ := run.Output(ctx, "systemctl", "show", "--property=ActiveState,UnitFileState", "ssh.socket")
	_, statErr := os.Stat(socketDropInPath)
	return statErr == nil && strings.Contains(out, "ActiveState=failed\n") ||
		strings.Contains(out, "ActiveState=active\n") || strings.Contains(out, "UnitFileState=enabled\n")
}

// socketAddresses returns nothing unless systemd listens for sshd.
func socketAddresses(ctx context.Context) (addresses []netip.AddrPort) {
	if !socketActivated(ctx) {
		return nil
	}
	out, _ := run.Output(ctx, "systemctl", "show", "--value", "--property=Listen", "ssh.socket")
	for field := range strings.FieldsSeq(out) {
		if address, err := netip.ParseAddrPort(field); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func portsOf(addresses []netip.AddrPort) (ports []uint16) {
	for _, address := range addresses {
		ports = append(ports, address.Port())
	}
	return ports
}

// renderSocket keeps the socket to the addresses that it has.
func renderSocket(old []netip.AddrPort, ports []uint16) []byte {
	var lines []string
	for _, address := range old {
		for _, port := range ports {
			lines = append(lines, fmt.Sprintf("ListenStream=%s\n", netip.AddrPortFrom(address.Addr(), port)))
		}
	}
	slices.Sort(lines)
	return []byte("# Kept by bastionctl. Change the ports in /etc/bastion/bastion.toml.\n[Socket]\nListenStream=\n" + strings.Join(slices.Compact(lines), ""))
}

// moveSocket has ssh.socket listen on ports, or with none on its own.
func moveSocket(ctx context.Context, ports []uint16) error {
	old := socketAddresses(ctx)
	var err error
	if len(ports) == 0 {
		if err = os.Remove(socketDropInPath); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	} else if text := renderSocket(old, ports); old == nil || durable.Holds(socketDropInPath, text) {
		return nil
	} else {
		err = durable.WriteFile(socketDropInPath, text, 0o644)
	}
	if err != nil || old == nil {
		return err
	}
	// systemd will not restart a socket whose service runs. Sessions outlive the service.
	ctx = context.WithoutCancel(ctx)
	err = errors.Join(
		run.Quietly(ctx, "systemctl", "daemon-reload"),
		run.Quietly(ctx, "systemctl", "stop", "ssh.socket", "ssh.service"),
		run.Quietly(ctx, "systemctl", "start", "ssh.socket"),
	)
	if err != nil {
		return fmt.Errorf("moving sshd: see `systemctl status ssh.socket`: %w", err)
	}
	return nil
}
