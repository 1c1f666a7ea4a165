package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"bastionctl/internal/accounts"
	"bastionctl/internal/hostssh"
	"bastionctl/internal/keys"
	"bastionctl/internal/wire"
	"bastionctl/nfs"
	"bastionctl/systemd"
)

// On an adopted machine the agent is a guest. It leaves alone the network, the
// names, the clock, the machine's own sshd and every account that it did not make.

// guestRoot is where such a machine has the shares, so that they hide nothing.
const guestRoot = "/cluster"

const localsPath = Dir + "/locals.json"

// Join adds the agent to the running system, or says all that is in the way and changes nothing.
func Join(ctx context.Context, args, macs []string) error {
	params, err := wire.ParseParams(strings.Join(args, " "))
	if err != nil {
		return err
	}
	var old state
	if err := readJSON(statePath, &old); err != nil {
		return err
	}
	if err := errors.Join(findCard(&params, macs), checkHost(old.Adopted)); err != nil {
		return fmt.Errorf("nothing was changed:\n%w", err)
	}
	d := &data{state: state{Format: stateFormat, Adopted: true, Params: params}}
	if err := errors.Join(os.MkdirAll(Dir, 0o700), writeJSON(statePath, d.state), os.RemoveAll(localsPath), os.MkdirAll(guestRoot, 0o700)); err != nil {
		return err
	}
	if !old.Adopted {
		if err := os.Chmod(guestRoot, 0o700); err != nil {
			return err
		}
	}
	if d.key, err = keys.Ensure(keyPath); err != nil {
		return err
	}
	if d.self, err = wire.OwnBinary(); err != nil {
		return err
	}
	if _, err := d.configureOwnSSHD(ctx, wire.AdoptedSSHPort); err != nil {
		return err
	}
	return systemd.AddAgent(ctx, d.self.Content, params.Address.Addr())
}

func findCard(params *wire.Params, macs []string) error {
	addresses, _ := net.InterfaceAddrs() // then it has none
	if !slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), params.Address.Addr().String()+"/") }) {
		return fmt.Errorf("this machine does not have the address %s", params.Address.Addr())
	}
	for _, params.MAC = range macs {
		if _, err := Interface(params.MAC); err == nil {
			return nil
		}
	}
	return fmt.Errorf("it has no card with the MAC %s, so it could not be woken: see `bastionctl node replace`", strings.Join(macs, " or "))
}

func checkHost(again bool) (err error) {
	for _, need := range [][2]string{{"/run/systemd/system", "systemd as init"}, {"/usr/sbin/sshd", "the package openssh-server"}, {"/sbin/mount.nfs", "the package nfs-common"}} {
		if _, statErr := os.Stat(need[0]); statErr != nil {
			err = errors.Join(err, errors.New("it needs "+need[1]))
		}
	}
	if again {
		return err
	}
	for _, dir := range []string{Dir, guestRoot} {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			err = errors.Join(err, fmt.Errorf("%s is in use: move what is there", dir))
		}
	}
	if ports, _ := hostssh.Listening(); slices.Contains(ports, wire.AdoptedSSHPort) {
		err = errors.Join(err, fmt.Errorf("a program has TCP port %d", wire.AdoptedSSHPort))
	}
	return errors.Join(err, accounts.CheckGroupFree())
}

func (d *data) applyAsGuest(ctx context.Context, roster accounts.Roster) (_ accounts.Roster, conflicts []string, err error) {
	var locals []accounts.User
	if err := readJSON(localsPath, &locals); err != nil {
		return roster, nil, err
	}
	if locals, err = roster.Locals(ctx, locals); err == nil {
		err = writeJSON(localsPath, locals)
	}
	if err == nil {
		roster, conflicts, err = roster.Beside(ctx, locals, guestRoot)
	}
	if err != nil {
		return roster, nil, err
	}
	more, err := roster.Install("/")
	return roster, append(conflicts, more...), errors.Join(err, openToCluster(), writeFiles(map[string]string{ownUserCAPath: d.authorities()}))
}

// openToCluster keeps the machine's other people out of the shares, where their uids may own someone's home.
func openToCluster() error {
	group, err := user.LookupGroup(accounts.Group)
	if err != nil {
		return err
	}
	gid, err := strconv.Atoi(group.Gid)
	if err != nil {
		return err
	}
	return errors.Join(os.Chown(guestRoot, 0, gid), os.Chmod(guestRoot, 0o750))
}

func (d *data) mounts() []nfs.Mount {
	mounts := slices.Clone(d.settings.Mounts)
	for i := range mounts {
		if d.state.Adopted {
			mounts[i].Target = guestRoot + mounts[i].Target
		}
	}
	return mounts
}
