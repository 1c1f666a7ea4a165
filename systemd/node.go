package systemd

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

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
		renameio.Symlink("../"+agentUnit, filepath.Join(wants, agentUnit)),
	)
	for _, name := range networkUnits {
		err = errors.Join(err, renameio.Symlink(os.DevNull, filepath.Join(unitDir, name)))
	}
	return err
}
