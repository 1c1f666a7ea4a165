package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/mdlayher/packet"
	"github.com/mdlayher/wol"
	"golang.org/x/sys/unix"
)

// The switches. Far is part of the cluster's network, behind the link Trunk.
const (
	lan = "lan"
	far = "far"
	wan = "wan"
)

// startSwitches also plays the network cards of the nodes that are off, which
// QEMU does not. The port "asleep" gets what theirs would: broadcasts and floods.
func (l *Lab) startSwitches(context.Context) (err error) {
	if l.switches, err = newBox(nil); err != nil {
		return err
	}
	l.onClose(l.switches.close)
	if err := l.switches.sh(`for name in lan far wan; do ip link add $name up type bridge forward_delay 0; done
		ip link add asleep up master lan type veth peer name cards; ip link set cards up
		ip link add trunk up master lan type veth peer name trunk-back; ip link set trunk-back up master far`); err != nil {
		return err
	}
	if err := errors.Join(shape(l.switches, Trunk, l.Megabits), shape(l.switches, TrunkBack, l.Megabits)); err != nil {
		return err
	}
	var cards *packet.Conn
	if err := l.switches.onNetwork(func() error {
		iface, err := net.InterfaceByName("cards")
		if err == nil {
			cards, err = packet.Listen(iface, packet.Raw, unix.ETH_P_ALL, nil)
		}
		return err
	}); err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.wakeOnLAN(cards)
	}()
	l.onClose(func() {
		cards.Close()
		<-done
		for _, n := range l.Nodes {
			n.Unplug()
		}
	})
	return nil
}

func (l *Lab) wakeOnLAN(cards *packet.Conn) {
	for frame := make([]byte, 2048); ; {
		size, _, err := cards.ReadFrom(frame)
		if err != nil {
			return
		}
		var magic wol.MagicPacket
		if magic.UnmarshalBinary(wakePayload(frame[:size])) != nil {
			continue
		}
		for _, n := range l.Nodes {
			if n.MAC == magic.Target.String() {
				n.PowerOn()
			}
		}
	}
}

// wakePayload returns what would be the magic packet, in a frame of either kind.
func wakePayload(frame []byte) []byte {
	const ethernet, ipAndUDP = 14, 28
	switch {
	case len(frame) < ethernet+ipAndUDP:
		return nil
	case binary.BigEndian.Uint16(frame[12:]) == wol.EtherType:
		return frame[ethernet:]
	default:
		return frame[ethernet+ipAndUDP:]
	}
}

// plug runs a cable from a port of a switch to a box.
func (l *Lab) plug(b *box, port, to, iface, mac string) error {
	if err := l.switches.sh("ip link add %s up master %s type veth peer name %s address %s netns /proc/%d/ns/net", port, to, iface, mac, b.pid); err != nil {
		return err
	}
	return errors.Join(shape(l.switches, port, l.Megabits), shape(b, iface, l.Megabits), b.sh("ip link set %s up", iface))
}

const virtioCard = "virtio-net-pci"

// tap makes a port for a VM, and returns QEMU's arguments for the card on it.
func (l *Lab) tap(port, to, card string) ([]string, error) {
	args := []string{"-netdev", fmt.Sprintf("tap,id=%s,ifname=%[1]s,script=no,downscript=no", port), "-device", card + ",netdev=" + port}
	return args, l.switches.sh("[ -n \"$(ip link | grep ' %s:')\" ] || ip tuntap add %[1]s mode tap; ip link set %[1]s up master %s", port, to)
}
