package cluster

import (
	"crypto/ed25519"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"bastionctl/images"
	"bastionctl/images/kmod"
	"bastionctl/internal/wire"
)

// Node is what is stored about a compute server.
type Node struct {
	Name string            `json:"name"`
	ID   uuid.UUID         `json:"id"`
	MACs []string          `json:"macs"`
	IP   netip.Addr        `json:"ip"`
	Key  ed25519.PublicKey `json:"key,omitempty"` // set by enrolment

	HostKey     ed25519.PublicKey `json:"host_key,omitempty"` // of its sshd, as last reported
	Tags        []string          `json:"tags,omitempty"`     // sorted
	Drained     bool              `json:"drained,omitempty"`
	DrainReason string            `json:"drain_reason,omitempty"`

	Order   wire.Order `json:"order,omitzero"` // the latest
	Failure string     `json:"failure,omitempty"`
	Good    wire.Order `json:"good,omitzero"` // the latest that made the node ready
	Turn    Turn       `json:"turn,omitzero"`
	NoKexec bool       `json:"no_kexec,omitempty"`
	Adopted bool       `json:"adopted,omitempty"` // it runs a system of its own, with the agent added
	Rescue  string     `json:"rescue,omitempty"`  // the image that the network has it run in RAM

	// As last reported, and needed while the node is away.
	Previous wire.Order    `json:"previous,omitzero"`
	Devices  []kmod.Device `json:"devices,omitempty"`
	Unlocked bool          `json:"unlocked,omitempty"` // Secure Boot is off
	Netboot  bool          `json:"netboot,omitempty"`  // the order's trial begins with the next boot
}

// OrderOpen reports whether the latest order has neither succeeded nor failed.
func (n Node) OrderOpen() bool { return n.Order.Number > n.Good.Number && n.Failure == "" }

// BootOrder returns the order whose kernel the network serves. It is the one
// known to work where there is one: a node records a trial before it tries another.
func (n Node) BootOrder() wire.Order {
	if n.Good.Number > 0 && n.Key != nil && !n.NetbootDue() {
		return n.Good
	}
	if !n.OrderOpen() && n.Good.Number == 0 && (n.Key == nil || n.Adopted) {
		return wire.Order{} // its disk has not been taken, and may hold a system that should start
	}
	return n.Order
}

// NetbootDue reports whether the next boot from the network is the order's trial.
func (n Node) NetbootDue() bool { return n.Netboot && n.OrderOpen() }

// Holds reports whether key is the one that the node enrolled with.
func (n Node) Holds(key ed25519.PublicKey) bool { return n.Key != nil && n.Key.Equal(key) }

// SSH returns where the bastion logs in to the node.
func (n Node) SSH() netip.AddrPort {
	if n.Adopted {
		return netip.AddrPortFrom(n.IP, wire.AdoptedSSHPort)
	}
	return netip.AddrPortFrom(n.IP, 22)
}

// hasSystem reports whether the node has ever been fit for work.
func (n Node) hasSystem() bool { return n.Good.Number > 0 || n.Adopted && n.Key != nil }

func (n Node) wantedOn() bool { return n.OrderOpen() || n.hasSystem() || n.Rescue != "" }

// Image gives a name to an image in the store.
type Image struct {
	Name       string      `json:"name"`
	ID         images.Hash `json:"id"`
	Kernel     string      `json:"kernel"`
	KernelArgs string      `json:"kernel_args,omitempty"`
	Size       int64       `json:"size"`
	Added      time.Time   `json:"added"`
}

// Event is something that happened.
type Event struct {
	Time time.Time `json:"time"`
	Node string    `json:"node,omitempty"`
	Kind string    `json:"kind"`
	Text string    `json:"text"`
}

// observed is what this run of the daemon has seen of a node.
type observed struct {
	link   *Link
	report wire.Report // the last, which outlives its link
	heard  time.Time
	relay  relay
	rescue rescue

	// The last sign of a node that has no link but is on its way.
	sign     string
	signTime time.Time

	trail     trail
	bootMAC   string
	toldCause string
	initLog   []string // as told

	working time.Time // when it last reported that it could take logins

	state    State // as last told in an event
	wakes    int
	nextWake time.Time
}

type node struct {
	Node
	observed
}
