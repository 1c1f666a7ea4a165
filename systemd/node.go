package systemd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"bastionctl/internal/durable"
	"bastionctl/internal/run"
)

// AgentBinary is where a node keeps bastionctl.
const AgentBinary = "/usr/local/bin/bastionctl"

const (
	agentUnit   = "bastion-agent.service"
	sshdUnit    = "bastion-sshd.service"
	agentWanted = unitDir + "/multi-user.target.wants/" + agentUnit
	userLimits  = unitDir + "/user.slice.d/00-bastion.conf"
	keepUsers   = "/etc/systemd/logind.conf.d/00-bastion.conf"
	kexecHook   = "/usr/lib/systemd/system-shutdown/bastion-unload-gpus"
)

// networkUnits would undo the address that init set, or wait for one of their own.
var networkUnits = []string{
	"networking.service", "ifup@.service", "NetworkManager.service", "NetworkManager-wait-online.service",
	"systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service",
}

// InstallAgent adds the agent to a system whose systemd has yet to start.
func InstallAgent(binary []byte) error {
	wants := filepath.Dir(agentWanted)
	_, err := writeUnit(agentUnit, Settings{Binary: AgentBinary})
	err = errors.Join(err,
		durable.WriteFile(AgentBinary, binary, 0o755),
		os.MkdirAll(wants, 0o755),
		limitUsers(),
		// Podman runs a user's containers under their own systemd, which would end with their last login.
		durable.WriteFile(keepUsers, []byte("# Written by bastionctl.\n[Login]\nUserStopDelaySec=infinity\n"), 0o644),
		renameio.Symlink("../"+agentUnit, agentWanted),
	)
	for _, name := range networkUnits {
		err = errors.Join(err, renameio.Symlink(os.DevNull, filepath.Join(unitDir, name)))
	}
	return err
}

// AddAgent adds the agent, and an sshd of its own, to a system that runs, and changes nothing else.
func AddAgent(ctx context.Context, binary []byte, address netip.Addr) error {
	_, agentErr := writeUnit(agentUnit, Settings{Binary: AgentBinary})
	_, sshdErr := writeUnit(sshdUnit, Settings{Address: address})
	if err := errors.Join(agentErr, sshdErr, durable.WriteFile(AgentBinary, binary, 0o755)); err != nil {
		return err
	}
	if err := run.Quietly(ctx, "systemctl", "enable", sshdUnit, agentUnit); err != nil {
		return err
	}
	return run.Quietly(ctx, "systemctl", "restart", sshdUnit, agentUnit)
}

// RestartAddedSSHD ends no session.
func RestartAddedSSHD(ctx context.Context) error {
	return run.Quietly(ctx, "systemctl", "restart", sshdUnit)
}

// InstallKexecHook has the GPUs' drivers unloaded before a kexec.
func InstallKexecHook() error {
	script, err := units.ReadFile("units/unload-gpus.sh")
	return errors.Join(err, durable.WriteFile(kexecHook, script, 0o755))
}

// NodeFiles returns the paths of all that this package writes on a node.
func NodeFiles() []string {
	paths := []string{AgentBinary, agentWanted, userLimits, keepUsers, kexecHook}
	for _, name := range append([]string{agentUnit}, networkUnits...) {
		paths = append(paths, filepath.Join(unitDir, name))
	}
	return paths
}

// limitUsers keeps some memory out of the users' reach. The kernel would not
// kill sshd or the agent, but it would page them out until neither answered.
func limitUsers() error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	total := info.Totalram * uint64(info.Unit)
	reserve := min(max(total/32, 384<<20), 4<<30, total/2)
	text := fmt.Appendf(nil, "# Written by bastionctl at every boot.\n[Slice]\nMemoryMax=%d\n", total-reserve)
	return durable.WriteFile(userLimits, text, 0o644)
}
