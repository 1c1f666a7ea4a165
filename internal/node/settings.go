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
func (d *data) applySettings() (warnings []string, err error) {
	s := d.settings
	ca, caErr := ssh.NewPublicKey(s.UserCA)
	probeCA, probeErr := ssh.NewPublicKey(d.probeCA().Public())
	if err := errors.Join(caErr, probeErr); err != nil {
		return nil, fmt.Errorf("the bastion's certificate authority: %w", err)
	}
	var hosts strings.Builder
	hosts.WriteString("# Kept by bastionctl.\n127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n")
	for _, host := range s.Hosts {
		fmt.Fprintln(&hosts, host.IP, host.Name)
	}
	warnings, err = withProbeUser(s.Roster).Install("/")
	return warnings, errors.Join(err, unix.Sethostname([]byte(s.Name)), writeFiles(map[string]string{
		"/etc/hostname":    s.Name + "\n",
		"/etc/hosts":       hosts.String(),
		"/etc/resolv.conf": strings.Join(s.Resolvers, "\n") + "\n",
		userCAPath:         string(ssh.MarshalAuthorizedKey(ca)) + string(ssh.MarshalAuthorizedKey(probeCA)),
	}))
}
