package power

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// wakeInfo is the kernel's struct ethtool_wolinfo.
type wakeInfo struct {
	command, supported, enabled uint32
	_                           [6]byte // the SecureOn password
}

// ethtool reads or, with ETHTOOL_SWOL, writes the wake settings of iface.
// safchain/ethtool is not used for this: its struct lacks the password, so the
// kernel writes past the end of it.
func ethtool(iface string, info *wakeInfo) error {
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data *wakeInfo
		_    [16]byte
	}{data: info}
	if copy(request.name[:unix.IFNAMSIZ-1], iface) < len(iface) {
		return unix.ENODEV
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
