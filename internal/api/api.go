// Package api is the daemon's interface: HTTP and JSON on a Unix socket, where
// the caller's uid decides what it may do.
package api

import (
	"net/netip"
	"time"
)

// Socket is where the daemon listens.
const Socket = "/run/bastion/api.sock"

// Endpoint is a call that takes In and returns Out. The daemon serves and the
// client calls the same values, so the two cannot disagree.
type Endpoint[In, Out any] struct{ Method, Path string }

// None is the argument or result of a call that has none.
type None struct{}

// For anyone.
var GetStatus = Endpoint[None, Status]{"GET", "/status"}

// For root.
var (
	ListEvents   = Endpoint[EventQuery, []Event]{"POST", "/events/query"}
	RemoveNodes  = Endpoint[Selection, []string]{"POST", "/nodes/remove"}
	OrderNodes   = Endpoint[Reimage, []Node]{"POST", "/nodes/reimage"}
	CancelOrders = Endpoint[Selection, []Node]{"POST", "/nodes/cancel"}
	SelectNodes  = Endpoint[Selection, []Node]{"POST", "/nodes/query"}
	NodeLogs     = Endpoint[EventQuery, Logs]{"POST", "/nodes/logs"}
	DrainNodes   = Endpoint[Drain, []Node]{"POST", "/nodes/drain"}
	TagNodes     = Endpoint[Tagging, []Node]{"POST", "/nodes/tag"}
	RunCommand   = Endpoint[Command, []Outcome]{"POST", "/nodes/exec"}
)

// Error is the body of every answer but 200.
type Error struct {
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Status is the cluster at one moment.
type Status struct {
	Problems []string `json:"problems"` // of the bastion itself
	Nodes    []Node   `json:"nodes"`
}

// Node is a compute server.
type Node struct {
	Name          string     `json:"name"`
	MACs          []string   `json:"macs"`
	IP            netip.Addr `json:"ip"`
	State         string     `json:"state"`
	Detail        string     `json:"detail"`
	Image         string     `json:"image"` // that it runs, or else the last on which it was ready
	Users         []string   `json:"users"` // who has work there
	Tags          []string   `json:"tags"`
	GPUs          int        `json:"gpus"`
	FreeGPUs      int        `json:"free_gpus"`
	Drained       bool       `json:"drained"`
	DrainReason   string     `json:"drain_reason"`
	Warnings      []string   `json:"warnings"`
	PreviousImage string     `json:"previous_image"`
	KernelArgs    string     `json:"kernel_args"`      // beyond bastionctl's own
	Kexec         bool       `json:"kexec"`            // false if its reimages go through the firmware
	Source        string     `json:"source,omitempty"` // the node that it is fetching from
	Order         Order      `json:"order,omitzero"`
}

// OwnSystem is the Image of an adopted node.
const OwnSystem = "(own)"

// Order is a node's latest reimage.
type Order struct {
	Number    int    `json:"number"`
	Image     string `json:"image"`
	Open      bool   `json:"open"`
	Cancelled bool   `json:"cancelled,omitempty"` // by the admin, or by another node's failure
	Failure   string `json:"failure,omitempty"`   // why it was closed without success
	Batch     int    `json:"batch,omitempty"`     // of a rolling one
}

// Selection names nodes, as in gpu[01-08].
type Selection struct {
	Nodes string `json:"nodes"`
}

// Drain stops nodes from taking anyone new, or lets them again.
type Drain struct {
	Nodes   string `json:"nodes"`
	Drained bool   `json:"drained"`
	Reason  string `json:"reason"`
}

// Tagging gives nodes tags, or takes them away.
type Tagging struct {
	Nodes  string   `json:"nodes"`
	Tagged bool     `json:"tagged"`
	Tags   []string `json:"tags"`
}

// Command is a shell line for root on each node.
type Command struct {
	Nodes   string        `json:"nodes"`
	Line    string        `json:"line"`
	Timeout time.Duration `json:"timeout"`
}

// Outcome is how a command went on one node.
type Outcome struct {
	Node   string `json:"node"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	Status int    `json:"status"` // -1 if it has none
	Error  string `json:"error"`  // why it counts as failed, if it does
}

// Reimage asks for orders.
type Reimage struct {
	Nodes     string        `json:"nodes"`
	Image     string        `json:"image"`
	Disk      string        `json:"disk"`
	Wipe      bool          `json:"wipe"`
	NewKey    bool          `json:"new_key"`
	Rolling   bool          `json:"rolling"`
	Batch     int           `json:"batch"`
	WhenIdle  bool          `json:"when_idle"`
	FewerGPUs bool          `json:"fewer_gpus"`
	Kexec     *bool         `json:"kexec"`
	Trial     time.Duration `json:"trial"`
	DryRun    bool          `json:"dry_run"`
}

// EventQuery asks for the latest events.
type EventQuery struct {
	Node  string `json:"node"` // or empty for all
	Limit int    `json:"limit"`
}

// Logs is a node's story.
type Logs struct {
	Events       []Event `json:"events"`
	Cause        string  `json:"cause"`   // the likely one, if its boot stalls or loops
	Failure      string  `json:"failure"` // of its latest reimage
	Journal      string  `json:"journal"` // its own warnings, also from a trial that failed
	JournalError string  `json:"journal_error"`
}

// Event is something that happened.
type Event struct {
	Time time.Time `json:"time"`
	Node string    `json:"node,omitempty"`
	Kind string    `json:"kind"`
	Text string    `json:"text"`
}
