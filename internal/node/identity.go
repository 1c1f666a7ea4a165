package node

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"

	"bastionctl/internal/durable"
	"bastionctl/internal/keys"
	"bastionctl/internal/run"
)

const (
	hostKeyPath = "/etc/ssh/ssh_host_ed25519_key"
	userCAPath  = "/etc/ssh/bastion_user_ca.pub"
)

// All logins come from the bastion's one address, so sshd must not ration them.
const sshdConfig = `# Written by bastionctl at every boot.
HostKey ` + hostKeyPath + `
TrustedUserCAKeys ` + userCAPath + `
AuthorizedKeysFile none
PubkeyAuthentication yes
AuthenticationMethods publickey
AllowGroups cluster
PermitRootLogin no
MaxStartups 1000
MaxSessions 100
`

func (d *data) hostKey() ed25519.PrivateKey { return d.derive("ssh host key") }

// probeCA signs the agent's own logins.
func (d *data) probeCA() ed25519.PrivateKey { return d.derive("probe ca") }

// derive makes a key from the node's, so that it outlasts every reimage.
func (d *data) derive(purpose string) ed25519.PrivateKey {
	mac := hmac.New(sha256.New, d.key.Seed())
	mac.Write([]byte(purpose))
	return ed25519.NewKeyFromSeed(mac.Sum(nil))
}

// writeIdentity turns the image into this one machine, and keeps whatever the
// image was made for from mounting or configuring things.
func (d *data) writeIdentity(ctx context.Context) error {
	settings := sshdConfig
	// OpenSSH 9.8 brought penalties by address. To an older one the setting is fatal.
	if run.Quietly(ctx, "/usr/sbin/sshd", "-o", "PerSourcePenalties=no", "-V") == nil {
		settings += "PerSourcePenalties no\n"
	}
	return errors.Join(keys.Save(hostKeyPath, d.hostKey()), writeFiles(map[string]string{
		"/etc/machine-id":                        fmt.Sprintf("%x\n", d.state.Params.Node[:]),
		"/etc/fstab":                             "# Init and the agent make this node's mounts.\n",
		"/etc/cloud/cloud-init.disabled":         "",
		"/etc/ssh/sshd_config.d/00-bastion.conf": settings,
	}))
}

func writeFiles(files map[string]string) (err error) {
	for path, content := range files {
		err = errors.Join(err, durable.WriteFile(path, []byte(content), 0o644))
	}
	return err
}
