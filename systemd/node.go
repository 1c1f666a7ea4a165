package systemd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"bastionctl/internal/durable"
)

// AgentBinary is where a node keeps bastionctl.
const AgentBinary = "/usr/local/bin/bastionctl"

const agentUnit = "bastion-agent.service"

// networkUnits would undo the address that init set, or wait for one of their own.
var networkUnits = []string{
	"networking.service", "ifup@.service", "NetworkManager.service", "NetworkManager-wait-online.service",
	"systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service",
}

// InstallAgent adds the agent to a system whose systemd has yet to start.
func InstallAgent(binary []byte) error {
	wants := filepath.Join(unitDir, "multi-user.target.wants")
	_, err := writeUnit(agentUnit, Settings{Binary: AgentBinary})
	err = errors.Join(err,
		durable.WriteFile(AgentBinary, binary, 0o755),
		os.MkdirAll(wants, 0o755),
		limitUsers(),
		renameio.Symlink("../"+agentUnit, filepath.Join(wants, agentUnit)),
	)
	for _, name := range networkUnits {
		err = errors.Join(err, renameio.Symlink(os.DevNull, filepath.Join(unitDir, name)))
	}
	return err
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
	return durable.WriteFile(filepath.Join(unitDir, "user.slice.d/00-bastion.conf"), text, 0o644)
}
