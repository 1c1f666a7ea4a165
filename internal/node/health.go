package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bastionctl/images/kmod"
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

// loadAverage is that of the last minute.
func loadAverage() float64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only on a bad pointer
	return float64(info.Loads[0]) / (1 << unix.SI_LOAD_SHIFT)
}

// secureBoot reads the firmware's variable, whose value follows four bytes of attributes.
func secureBoot() bool {
	variable, _ := os.ReadFile("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c") // a BIOS has none
	return len(variable) == 5 && variable[4] == 1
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

// devices returns those behind the node's disk and its network card.
func devices(mac string) []kmod.Device {
	var data unix.Stat_t
	iface, err := Interface(mac)
	if errors.Join(err, unix.Stat(Dir, &data)) != nil {
		return nil // half a list would replace the whole one that the bastion has
	}
	return append(kmod.DevicesOf("disk", fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(data.Dev), unix.Minor(data.Dev))),
		kmod.DevicesOf("network card", "/sys/class/net/"+iface.Name)...)
}

// Arm has the network card wake the machine. Many forget that at each boot.
func Arm(mac string) error {
	iface, err := Interface(mac)
	if err != nil {
		return err
	}
	return power.Arm(iface.Name)
}
