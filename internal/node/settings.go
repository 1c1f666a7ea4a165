package node

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"bastionctl/internal/wire"
)

// remember keeps the settings, for boots at which the bastion is away.
func (d *data) remember(settings wire.Settings) error {
	d.settings = settings
	return writeJSON(settingsPath, settings)
}

// applySettings brings the files of the running system up to date.
func applySettings(s wire.Settings) (warnings []string, err error) {
	ca, err := ssh.NewPublicKey(s.UserCA)
	if err != nil {
		return nil, fmt.Errorf("the bastion's certificate authority: %w", err)
	}
	var hosts strings.Builder
	hosts.WriteString("# Kept by bastionctl.\n127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n")
	for _, host := range s.Hosts {
		fmt.Fprintln(&hosts, host.IP, host.Name)
	}
	warnings, err = s.Roster.Install("/")
	return warnings, errors.Join(err, unix.Sethostname([]byte(s.Name)), writeFiles(map[string]string{
		"/etc/hostname":    s.Name + "\n",
		"/etc/hosts":       hosts.String(),
		"/etc/resolv.conf": strings.Join(s.Resolvers, "\n") + "\n",
		userCAPath:         string(ssh.MarshalAuthorizedKey(ca)),
	}))
}
