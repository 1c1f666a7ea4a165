package host

import (
	"net/netip"
	"os"

	"bastionctl/internal/advice"
	"bastionctl/internal/durable"
)

// pinPath holds the bastion's address for as long as there are nodes, which
// keep it on their disks. It is a file, so Check can read it while the daemon runs.
const pinPath = StateDir + "/address"

// PinAddress says whether any node depends on the address.
func PinAddress(address netip.Prefix, pinned bool) error {
	if !pinned {
		return os.RemoveAll(pinPath)
	}
	return durable.WriteFile(pinPath, []byte(address.String()), 0o600)
}

func checkPinned(address netip.Prefix) error {
	if pinned, err := os.ReadFile(pinPath); err == nil && string(pinned) != address.String() {
		return advice.Problem("the nodes know the bastion as %s", pinned).Do("put that back as network.address, or first remove every node")
	}
	return nil
}
