package node

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"bastionctl/internal/accounts"
	"bastionctl/internal/durable"
	"bastionctl/internal/keys"
	"bastionctl/internal/run"
)

// A node's sshd has two ways in: a certificate from the bastion, and the same
// user on another node, vouched for by that node's host key. So users have no
// key on the cluster to set up or to leak, and removing an account closes both.

const (
	hostKeyPath    = "/etc/ssh/ssh_host_ed25519_key"
	userCAPath     = "/etc/ssh/bastion_user_ca.pub"
	drainedBanner  = "/etc/ssh/bastion_drained"
	sshdDropInPath = "/etc/ssh/sshd_config.d/00-bastion.conf"

	ownSSHDConfigPath = Dir + "/sshd_config"
	ownHostKeyPath    = Dir + "/ssh_host_key"
	ownUserCAPath     = Dir + "/user_ca.pub"

	// probeUser is an account like a cluster user's, for the agent to log in as.
	probeUser = "bastion-probe"
	// barredGroup holds those whom a drained node turns away.
	barredGroup = "bastion-drained"
)

// Root needs a certificate too, and only the bastion's root gets one.
const sshdCommon = `AuthorizedKeysFile none
AuthorizedKeysCommand none
AuthorizedPrincipalsFile none
PubkeyAuthentication yes
UseDNS no
AllowGroups ` + accounts.Group + ` root
PermitRootLogin prohibit-password
# Every login comes from the bastion's one address, so none may be rationed.
MaxStartups 1000
MaxSessions 100
`

const sshdConfig = sshdCommon + `HostKey ` + hostKeyPath + `
TrustedUserCAKeys ` + userCAPath + `
HostbasedAuthentication yes
IgnoreRhosts yes
IgnoreUserKnownHosts yes
AuthenticationMethods publickey hostbased

Match Group ` + barredGroup + `
	Banner ` + drainedBanner + `
	DenyUsers *
`

const ownSSHDConfig = sshdCommon + `HostKey ` + ownHostKeyPath + `
TrustedUserCAKeys ` + ownUserCAPath + `
AuthenticationMethods publickey
UsePAM yes
PidFile none
PrintMotd no
X11Forwarding yes
AcceptEnv LANG LC_*
Subsystem sftp internal-sftp
`

func configureSSHD(ctx context.Context) (changed bool, err error) {
	return writeSSHDConfig(ctx, sshdDropInPath, sshdConfig)
}

func writeSSHDConfig(ctx context.Context, path, config string) (changed bool, err error) {
	text := []byte("# Written by bastionctl.\n")
	// OpenSSH 9.8 brought penalties by address. To an older one the setting is fatal.
	if run.Quietly(ctx, "/usr/sbin/sshd", "-o", "PerSourcePenalties=no", "-V") == nil {
		text = append(text, "PerSourcePenalties no\n"...)
	}
	text = append(text, config...)
	return !durable.Holds(path, text), durable.WriteFile(path, text, 0o644)
}

// configureOwnSSHD readies a server that reads none of the system's files, and lets in only certificates.
func (d *data) configureOwnSSHD(ctx context.Context, port uint16) (changed bool, err error) {
	changed, err = writeSSHDConfig(ctx, ownSSHDConfigPath,
		fmt.Sprintf("Port %d\nListenAddress 127.0.0.1\nListenAddress %s\n%s", port, d.state.Params.Address.Addr(), ownSSHDConfig))
	return changed, errors.Join(err, keys.Save(ownHostKeyPath, d.hostKey()))
}

func (d *data) authorities() string {
	return keyLine(d.settings.UserCA) + keyLine(keys.Public(d.probeCA()))
}

// trustFiles returns the files that tell sshd and ssh whom to believe.
func (d *data) trustFiles() map[string]string {
	own := keyLine(keys.Public(d.hostKey()))
	names, addresses := []string{"localhost", "127.0.0.1", "::1"}, []string{"127.0.0.1", "::1"}
	knownHosts := []string{strings.Join(names, ",") + " " + own}
	for _, host := range d.settings.Hosts {
		if key := keyLine(host.Key); key != "" {
			names, addresses = append(names, host.Name, host.IP.String()), append(addresses, host.IP.String())
			knownHosts = append(knownHosts, fmt.Sprintf("%s,%s %s", host.Name, host.IP, key))
		}
	}
	return map[string]string{
		hostKeyPath + ".pub":       own,
		userCAPath:                 d.authorities(),
		drainedBanner:              "bastion: " + d.settings.Name + " is drained, and takes nobody new\n",
		"/etc/ssh/ssh_known_hosts": strings.Join(knownHosts, ""),
		"/etc/ssh/shosts.equiv":    strings.Join(addresses, "\n") + "\n",
		"/etc/ssh/ssh_config.d/00-bastion.conf": "# Written by bastionctl.\nEnableSSHKeysign yes\nHost " + strings.Join(names, " ") +
			"\n\tHostbasedAuthentication yes\n\tUpdateHostKeys no\n",
	}
}

// keyLine returns nothing for what is not a key.
func keyLine(key ed25519.PublicKey) string {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return ""
	}
	return string(ssh.MarshalAuthorizedKey(public))
}

// barred returns those who may not log in, from the bastion or from another node.
func barred(drained bool, users []accounts.User, working []int) []string {
	return accounts.Names(slices.DeleteFunc(slices.Clone(users), func(u accounts.User) bool {
		return !drained || u.Admin || slices.Contains(working, u.UID)
	}))
}

// withOwnAccounts adds probeUser and barredGroup.
func withOwnAccounts(roster accounts.Roster, barred []string) accounts.Roster {
	id := 61000 // in a range that neither Debian nor systemd hands out
	for slices.ContainsFunc(roster.Users, func(u accounts.User) bool { return u.UID == id }) ||
		slices.ContainsFunc(roster.Groups, func(g accounts.UnixGroup) bool { return g.GID == id || g.GID == id+1 }) {
		id++
	}
	return accounts.Roster{
		Users:  append(slices.Clip(roster.Users), accounts.User{Name: probeUser, UID: id, GID: id, Home: "/", Shell: "/bin/sh"}),
		Groups: append(slices.Clip(roster.Groups), accounts.UnixGroup{Name: probeUser, GID: id}, accounts.UnixGroup{Name: barredGroup, GID: id + 1, Members: barred}),
	}
}
