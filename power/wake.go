// Package power turns machines on by Wake-on-LAN, and prepares them for it.
package power

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mdlayher/wol"
)

const discardPort = 9

// Wake sends mac's magic packet out of iface, whose subnet is network. Neither
// form of the packet gets through every switch and NIC, so it sends both, and
// fails only if it could send neither. Nothing confirms that one arrived.
func Wake(iface string, network netip.Prefix, mac net.HardwareAddr) error {
	device, err := net.InterfaceByName(iface)
	if err != nil {
		return fmt.Errorf("waking %s: finding interface %q: %w", mac, iface, err)
	}
	udpErr, rawErr := sendUDP(device, network, mac), sendRaw(device, mac)
	if udpErr != nil && rawErr != nil {
		return fmt.Errorf("waking %s through %s: by UDP: %w; by Ethernet: %w", mac, iface, udpErr, rawErr)
	}
	return nil
}

// sendUDP binds to the device, so that no route can take the packet elsewhere.
func sendUDP(device *net.Interface, network netip.Prefix, mac net.HardwareAddr) error {
	if !network.IsValid() || !network.Addr().Is4() {
		return fmt.Errorf("%s is not an IPv4 network", network)
	}
	packet, err := (&wol.MagicPacket{Target: mac}).MarshalBinary()
	if err != nil {
		return err
	}
	dialer := net.Dialer{Control: func(_, _ string, conn syscall.RawConn) error {
		var bindErr error
		err := conn.Control(func(fd uintptr) { bindErr = syscall.BindToDevice(int(fd), device.Name) })
		return cmp.Or(err, bindErr)
	}}
	conn, err := dialer.Dial("udp4", netip.AddrPortFrom(broadcast(network), discardPort).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write(packet)
	return err
}

func sendRaw(device *net.Interface, mac net.HardwareAddr) error {
	client, err := wol.NewRawClient(device)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Wake(mac)
}

func broadcast(network netip.Prefix) netip.Addr {
	addr := network.Addr().As4()
	hostBits := uint32(math.MaxUint32) >> network.Bits()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])|hostBits)
	return netip.AddrFrom4(addr)
}

// Backoff is how long to wait after the attempt-th wake packet, counting from 1.
func Backoff(attempt int) time.Duration {
	const first, longest = 5 * time.Second, time.Minute
	wait := first
	for ; attempt > 1 && wait < longest; attempt-- {
		wait *= 2
	}
	return min(wait, longest)
}
