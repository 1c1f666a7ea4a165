package power

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ErrNoWake means that a NIC cannot be woken by a magic packet.
var ErrNoWake = errors.New("the NIC does not support Wake-on-LAN")

var errNotKept = errors.New("the NIC did not keep the setting; enable Wake-on-LAN in the machine's firmware setup")

const wakeMagic = 1 << 5 // WAKE_MAGIC, the "g" of ethtool(8)

// Arm makes iface wake its machine on a magic packet. Many NICs forget the
// setting, so it is needed after every boot.
func Arm(iface string) error {
	if err := arm(func(info *wakeInfo) error { return ethtool(iface, info) }); err != nil {
		return fmt.Errorf("arming Wake-on-LAN on %s: %w", iface, err)
	}
	return nil
}

// arm works through driver, which carries out one ethtool command.
func arm(driver func(*wakeInfo) error) error {
	info := wakeInfo{command: unix.ETHTOOL_GWOL}
	switch err := driver(&info); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return ErrNoWake
	case err != nil:
		return err
	case info.supported&wakeMagic == 0:
		return ErrNoWake
	case info.enabled&wakeMagic != 0:
		return nil
	}
	info.command = unix.ETHTOOL_SWOL
	info.enabled |= wakeMagic
	if err := driver(&info); err != nil {
		return err
	}
	// Some drivers accept the setting and drop it.
	info = wakeInfo{command: unix.ETHTOOL_GWOL}
	if err := driver(&info); err != nil {
		return err
	}
	if info.enabled&wakeMagic == 0 {
		return errNotKept
	}
	return nil
}
