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
)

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
	_, err := configureSSHD(ctx)
	return errors.Join(err, keys.Save(hostKeyPath, d.hostKey()), writeFiles(d.identityFiles()))
}

func (d *data) identityFiles() map[string]string {
	return map[string]string{
		"/etc/machine-id":                fmt.Sprintf("%x\n", d.state.Params.Node[:]),
		"/etc/fstab":                     "# Init and the agent make this node's mounts.\n",
		"/etc/cloud/cloud-init.disabled": "",
	}
}

func writeFiles(files map[string]string) (err error) {
	for path, content := range files {
		err = errors.Join(err, durable.WriteFile(path, []byte(content), 0o644))
	}
	return err
}
