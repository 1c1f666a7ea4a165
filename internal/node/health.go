package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"bastionctl/internal/accounts"
	"bastionctl/nfs"
	"bastionctl/power"
)

func checkMounts(ctx context.Context, mounts []nfs.Mount) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, mount := range mounts {
		err = errors.Join(err, mount.Ensure(ctx))
	}
	return err
}

// activeUsers returns the uids of the cluster's users who have a process here.
func activeUsers(roster accounts.Roster) (uids []int) {
	processes, _ := filepath.Glob("/proc/[0-9]*") // fails only on a bad pattern
	owners := map[int]bool{}
	for _, process := range processes {
		if info, err := os.Stat(process); err == nil {
			owners[int(info.Sys().(*syscall.Stat_t).Uid)] = true
		}
	}
	for _, user := range roster.Users {
		if owners[user.UID] {
			uids = append(uids, user.UID)
		}
	}
	return uids
}

// Interface returns the network card with an address.
func Interface(mac string) (net.Interface, error) {
	all, err := net.Interfaces()
	i := slices.IndexFunc(all, func(iface net.Interface) bool { return iface.HardwareAddr.String() == mac })
	if i < 0 {
		return net.Interface{}, errors.Join(err, fmt.Errorf("no network card has the address %s: the image may lack its driver", mac))
	}
	return all[i], nil
}

// Arm has the network card wake the machine. Many forget that at each boot.
func Arm(mac string) error {
	iface, err := Interface(mac)
	if err != nil {
		return err
	}
	return power.Arm(iface.Name)
}
