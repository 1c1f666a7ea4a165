// Package wire is what the bastion and its nodes say to each other. Both ends
// run the same binary, so only BinaryPath, the PUT of EnrolPath and the kernel
// arguments are fixed for all versions.
package wire

import (
	"cmp"
	"crypto/ed25519"
	"net/netip"
	"time"

	"bastionctl/images"
	"bastionctl/images/kmod"
	"bastionctl/internal/accounts"
	"bastionctl/internal/gpu"
	"bastionctl/nfs"
)

// Where the bastion listens for nodes, and a node for its peers, both with TLS.
// A node's ports are ones that its users cannot take.
const (
	Port     = 7443
	PeerPort = 444
	// AdoptedSSHPort is that of our own sshd on a machine that has another.
	AdoptedSSHPort = 422
)

const (
	// BinaryPath serves the bastion's binary to a node that proves its key. The
	// ETag is the binary's SHA-256 in hex, so If-None-Match asks "am I current?".
	BinaryPath = "/binary"
	// EnrolPath, followed by its id, gives a node with no key its Order (POST of
	// a Report) and then accepts the key that it connects with (PUT).
	EnrolPath = "/enrolment/"
	// AdoptedQuery follows that path when the agent of an adopted machine enrols.
	AdoptedQuery = "adopted"
	// LinkPath is upgraded to lines of JSON: Reports go up, Wanted comes down.
	LinkPath = "/link"
)

const (
	// Heartbeat is the longest that a linked node goes without a report.
	Heartbeat = 3 * time.Second
	// Silence is how long either end waits before it takes the other for gone.
	Silence = 15 * time.Second
)

// Order tells a node to start afresh on an image. A node acts on each number once.
type Order struct {
	Number    int         `json:"number"`
	Image     images.Hash `json:"image"`
	ImageName string      `json:"image_name"`
	Disk      string      `json:"disk,omitempty"` // serial or WWN of a disk that may be overwritten
	Wipe      bool        `json:"wipe,omitempty"`

	KernelArgs string        `json:"kernel_args,omitempty"` // the image's, and then the config's
	WhenIdle   bool          `json:"when_idle,omitempty"`
	NoKexec    bool          `json:"no_kexec,omitempty"`
	FewerGPUs  bool          `json:"fewer_gpus,omitempty"` // than before are no fault
	Trial      time.Duration `json:"trial,omitempty"`
}

// DefaultTrial is how long an image has to become ready, counted from its start.
const DefaultTrial = 10 * time.Minute

// TrialTime returns how long the order's image has.
func (o Order) TrialTime() time.Duration { return cmp.Or(o.Trial, DefaultTrial) }

// Wanted is what the bastion wants of a node.
type Wanted struct {
	Order   Order `json:"order,omitzero"` // zero unless one is open
	Restart bool  `json:"restart"`        // logins have stopped: restart into the order
	Hold    bool  `json:"hold"`           // it is not yet the node's turn, even if it is starting anyway
	Netboot bool  `json:"netboot"`        // the network will serve the order's kernel, once
	Rescue  bool  `json:"rescue"`         // restart, to be given a rescue system

	Started time.Time `json:"started"` // when the daemon did

	Source Host                `json:"source,omitzero"` // the peer to fetch from, with the key that it enrolled with
	Pause  bool                `json:"pause"`           // take nothing for a moment
	Serves []ed25519.PublicKey `json:"serves"`          // the peers that may fetch from it

	Settings Settings `json:"settings"`
	Revision int64    `json:"revision"` // of the settings
}

// Settings make a node part of the cluster, whatever image it runs.
type Settings struct {
	Name      string            `json:"name"`
	Hosts     []Host            `json:"hosts"`
	Resolvers []string          `json:"resolvers"` // lines of resolv.conf
	Mounts    []nfs.Mount       `json:"mounts"`
	Pace      Pace              `json:"pace"`
	UserCA    ed25519.PublicKey `json:"user_ca"`
	Roster    accounts.Roster   `json:"roster"`
	People    []int             `json:"people"`   // uids whose work is reported, even if they may no longer log in
	Disabled  []accounts.User   `json:"disabled"` // whose processes are to end
	Drained   bool              `json:"drained"`  // only admins and those with work here may log in
}

// Host is a line of /etc/hosts, and for a node also one of ssh_known_hosts.
type Host struct {
	Name string            `json:"name"`
	IP   netip.Addr        `json:"ip"`
	Key  ed25519.PublicKey `json:"key,omitempty"`
}

// Stage is what a node is doing.
type Stage string

// The stages of one boot, in order.
const (
	Preparing  Stage = "preparing"  // init has the machine
	Starting   Stage = "starting"   // the image is coming up
	Running    Stage = "running"    // it has been healthy, or has had its time to be
	Restarting Stage = "restarting" // it is shutting down
)

// MaxLines bounds each list in a Report.
const MaxLines = 20

// Report is all that a node has to say about itself.
type Report struct {
	Stage   Stage             `json:"stage"`
	Boot    Boot              `json:"boot"`
	HostKey ed25519.PublicKey `json:"host_key"` // of its sshd

	Running     Order    `json:"running,omitzero"`
	Proven      bool     `json:"proven"`            // Running has passed its trial
	Good        int      `json:"good"`              // the last order that passed
	Previous    Order    `json:"previous,omitzero"` // the last that ran another image
	KexecFailed bool     `json:"kexec_failed"`      // Running failed after kexec, and then got a boot through the firmware
	Netboot     int      `json:"netboot"`           // the order whose kernel the network is to serve next
	Fetch       Fetch    `json:"fetch,omitzero"`
	Failure     Failure  `json:"failure,omitzero"`
	Problems    []string `json:"problems"` // why it cannot take logins
	Warnings    []string `json:"warnings"`
	Log         []string `json:"log,omitempty"` // init's messages of this boot

	Revision int64         `json:"revision"` // of the settings that are in force
	Users    []int         `json:"users"`    // uids with work here
	Missing  []int         `json:"missing"`  // uids that collide with the image's, and so have no account
	Busy     []string      `json:"busy"`     // why it is not idle
	Devices  []kmod.Device `json:"devices"`
	Unlocked bool          `json:"unlocked"` // Secure Boot is off; only the agent knows
	GPUs     gpu.Count     `json:"gpus"`
	CPUs     int           `json:"cpus"`
	Load     float64       `json:"load"` // the one-minute average
}

// Boot tells one start of a node from the next.
type Boot struct {
	ID   string `json:"id"`
	From string `json:"from"`
}

// Fetch is the state of the transfer for an order.
type Fetch struct {
	Order     int             `json:"order"`
	Progress  images.Progress `json:"progress"`
	Done      bool            `json:"done"`
	Error     string          `json:"error"` // of the last try; the node tries again
	Complaint Complaint       `json:"complaint,omitzero"`
}

// Complaint is why a node has stopped fetching from a peer.
type Complaint struct {
	Peer   string `json:"peer"`
	Reason string `json:"reason"`
}

// Failure is an order that a node has given up.
type Failure struct {
	Order  int    `json:"order"`
	Reason string `json:"reason"`
}
