package power

import (
	"errors"
	"fmt"

	"github.com/safchain/ethtool"
)

// ErrNoWake means that a NIC cannot be woken by a magic packet.
var ErrNoWake = errors.New("the NIC does not support Wake-on-LAN")

// A driver holds the wake settings of NICs.
type driver interface {
	GetWakeOnLan(iface string) (ethtool.WakeOnLan, error)
	SetWakeOnLan(iface string, wake ethtool.WakeOnLan) (ethtool.WakeOnLan, error)
}

// Arm makes iface wake its machine on a magic packet. Many NICs forget the
// setting, so it is needed after every boot.
func Arm(iface string) error {
	tool, err := ethtool.NewEthtool()
	if err == nil {
		defer tool.Close()
		err = arm(tool, iface)
	}
	if err != nil {
		return fmt.Errorf("arming Wake-on-LAN on %s: %w", iface, err)
	}
	return nil
}

func arm(nic driver, iface string) error {
	wake, err := nic.GetWakeOnLan(iface)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return ErrNoWake
	case err != nil:
		return err
	case wake.Supported&ethtool.WAKE_MAGIC == 0:
		return ErrNoWake
	case wake.Opts&ethtool.WAKE_MAGIC != 0:
		return nil
	}
	wake.Opts |= ethtool.WAKE_MAGIC
	if _, err := nic.SetWakeOnLan(iface, wake); err != nil {
		return err
	}
	// Some drivers accept the setting and drop it.
	if wake, err = nic.GetWakeOnLan(iface); err != nil {
		return err
	}
	if wake.Opts&ethtool.WAKE_MAGIC == 0 {
		return errors.New("the NIC did not keep the setting; enable Wake-on-LAN in the machine's firmware setup")
	}
	return nil
}
