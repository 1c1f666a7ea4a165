package rig

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"

	"github.com/mdlayher/packet"
	"github.com/mdlayher/wol"
	"golang.org/x/sys/unix"
)

// The two switches.
const (
	lan = "lan"
	wan = "wan"
)

// startSwitches also plays the network cards of the nodes that are off, which
// QEMU does not. The port "asleep" gets what theirs would: broadcasts and floods.
func (l *Lab) startSwitches(context.Context) (err error) {
	if l.switches, err = newBox(nil); err != nil {
		return err
	}
	l.onClose(l.switches.close)
	if err := l.switches.sh(`for name in lan wan; do ip link add $name up type bridge forward_delay 0; done
		ip link add asleep up master lan type veth peer name cards; ip link set cards up`); err != nil {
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
	return b.sh("ip link set %s up", iface)
}

// tap makes a port for a VM, and returns QEMU's arguments for the card on it.
func (l *Lab) tap(port, to, card string) ([]string, error) {
	args := []string{"-netdev", fmt.Sprintf("tap,id=%s,ifname=%[1]s,script=no,downscript=no", port), "-device", "virtio-net-pci,netdev=" + port + "," + card}
	return args, l.switches.sh("[ -n \"$(ip link | grep ' %s:')\" ] || ip tuntap add %[1]s mode tap; ip link set %[1]s up master %s", port, to)
}

// Received returns how many bytes the switch has sent to a node.
func (n *Node) Received(ctx context.Context) (int64, error) {
	out, err := n.lab.switches.shell("").Run(ctx, "ip -json -stats link show "+n.Name)
	var links []struct {
		Stats64 struct{ TX struct{ Bytes int64 } }
	}
	if err := errors.Join(err, json.Unmarshal([]byte(out), &links)); err != nil {
		return 0, err
	}
	return links[0].Stats64.TX.Bytes, nil
}

// Shape limits what the switch sends to a node that is on.
func (n *Node) Shape(megabits int) error {
	return n.lab.switches.sh("tc qdisc replace dev %s root tbf rate %dmbit burst 256kb latency 20ms", n.Name, megabits)
}
