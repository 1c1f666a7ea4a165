package api

import (
	"net/netip"
	"time"
)

// For root.
var (
	AddNodes      = Endpoint[NewNodes, []AddedNode]{"POST", "/nodes"}
	ReplaceNode   = Endpoint[Replacement, Node]{"POST", "/nodes/replace"}
	ListStrangers = Endpoint[None, []Stranger]{"GET", "/strangers"}

	InspectStrangers = Endpoint[Inspection, []string]{"POST", "/strangers/inspect"}
	AdoptNodes       = Endpoint[Adoption, []Adoptee]{"POST", "/nodes/adopt"}
	RescueNode       = Endpoint[Rescue, None]{"POST", "/nodes/rescue"}
	EnterRescue      = Endpoint[RescueLogin, Route]{"POST", "/nodes/rescue/login"}
)

// NewNodes asks for all of them to be added, or none.
type NewNodes struct {
	Nodes  []NewNode `json:"nodes"`
	Others []string  `json:"others"` // addresses not to hand out
	DryRun bool      `json:"dry_run"`
}

// NewNode describes a machine to add, as someone has written it.
type NewNode struct {
	Place   string   `json:"place,omitempty"` // in a file, for messages
	Name    string   `json:"name"`
	MACs    []string `json:"macs"`
	IP      string   `json:"ip,omitempty"`
	Tags    []string `json:"tags,omitempty"`
	Problem string   `json:"problem,omitempty"` // that was found in reading it
}

// AddedNode is a node, and whether it was added, extended or unchanged.
type AddedNode struct {
	Node
	Effect string `json:"effect"`
}

// Replacement gives a node the MACs of its new board.
type Replacement struct {
	Node string   `json:"node"`
	MACs []string `json:"macs"`
}

// Stranger is a machine that has asked for an address and is no node.
type Stranger struct {
	MAC      string     `json:"mac"`
	Firmware string     `json:"firmware"` // empty unless it has tried to boot
	Class    string     `json:"class"`    // of its DHCP client
	HostName string     `json:"host_name"`
	Port     string     `json:"port"` // the circuit id that a relay gave
	First    time.Time  `json:"first_seen"`
	Last     time.Time  `json:"last_seen"`
	IP       netip.Addr `json:"ip,omitzero"` // while it has a lease
	Leased   time.Time  `json:"leased_until,omitzero"`
	Parts    []Part     `json:"inventory"`
}

// Part is a line of an inventory.
type Part struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
}

// Inspection asks strangers to boot into RAM and list their parts.
type Inspection struct {
	MACs  []string `json:"macs"`
	Image string   `json:"image"`
}

// Adoption lets nodes keep the systems that they run.
type Adoption struct {
	Nodes  string `json:"nodes"`
	DryRun bool   `json:"dry_run"`
}

// Adoptee is a node with what its agent has to be told.
type Adoptee struct {
	Name   string     `json:"name"`
	IP     netip.Addr `json:"ip"`
	MACs   []string   `json:"macs"`
	Params []string   `json:"params"`
}

// Rescue has a node run an image in RAM, or ends that.
type Rescue struct {
	Node  string `json:"node"`
	Image string `json:"image"`
	End   bool   `json:"end"`
}

// RescueLogin asks for root's certificate for a key, in wire format.
type RescueLogin struct {
	Node string `json:"node"`
	Key  []byte `json:"key"`
}
