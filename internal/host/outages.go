package host

import (
	"fmt"
	"slices"

	"bastionctl/internal/config"
	"bastionctl/internal/hostssh"
)

const nfsPort = 2049

// Outages returns what keeps users from working although the daemon runs.
func Outages(cfg config.Config) (problems []string) {
	listening, err := hostssh.Listening()
	if err != nil {
		return []string{err.Error()}
	}
	if !slices.Contains(listening, nfsPort) {
		problems = append(problems, "the NFS server is not running, so /home hangs on every node: systemctl start nfs-server")
	}
	if hostssh.Keeps(cfg.SSH.Port) {
		problems = append(problems, fmt.Sprintf("users cannot log in while sshd has port %d: log in on port %d and run `bastionctl confirm`", cfg.SSH.Port, cfg.SSH.AdminPort))
	} else if !slices.Contains(listening, cfg.SSH.Port) {
		problems = append(problems, fmt.Sprintf("users cannot log in, because the proxy does not listen on port %d: bastionctl install", cfg.SSH.Port))
	}
	return problems
}
