package rig

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"

	"bastionctl/internal/run"
)

// Ports of the switches, beside those named as their nodes are.
const (
	BastionPort = "bastion-lan"
	Trunk       = "trunk"
	TrunkBack   = "trunk-back"
)

// Traffic returns how many bytes a switch has sent out of a port, and taken in there.
func (l *Lab) Traffic(ctx context.Context, port string) (out, in int64, err error) {
	text, err := l.switches.shell("").Run(ctx, "ip -json -stats link show "+port)
	var links []struct {
		Stats64 struct{ TX, RX struct{ Bytes int64 } }
	}
	if err := errors.Join(err, json.Unmarshal([]byte(text), &links)); err != nil {
		return 0, 0, err
	}
	return links[0].Stats64.TX.Bytes, links[0].Stats64.RX.Bytes, nil
}

// Received returns how many bytes the switch has sent to a node.
func (n *Node) Received(ctx context.Context) (int64, error) {
	out, _, err := n.lab.Traffic(ctx, n.Name)
	return out, err
}

// Shape limits what the switch sends to a node that is on.
func (n *Node) Shape(megabits int) error { return shape(n.lab.switches, n.Name, megabits) }

func shape(b *box, iface string, megabits int) error {
	if megabits == 0 {
		return nil
	}
	return b.sh("tc qdisc replace dev %s root tbf rate %dmbit burst 256kb latency 20ms", iface, megabits)
}

// Lose drops one in a hundred of the packets that reach a light node that is on.
func (n *Node) Lose(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	// The port then sends packets as a wire does, where the kernel would pass on dozens as one.
	if err := n.lab.switches.sh("ip link set %s gso_max_segs 1", n.Name); err != nil {
		return err
	}
	return run.Quietly(ctx, "nsenter", "--target", strconv.Itoa(n.box.pid), "--net", "nft",
		"add table ip loss; add chain ip loss in { type filter hook input priority 0; }; add rule ip loss in iif eth0 numgen random mod 100 0 drop")
}

// Block has the switch drop all of a node's frames, as spanning tree does, or pass them again.
func (n *Node) Block(blocked bool) error {
	if blocked {
		return n.lab.switches.sh("ip link set %s nomaster", n.Name)
	}
	return n.lab.switches.sh("ip link set %s master %s", n.Name, n.switchName())
}
