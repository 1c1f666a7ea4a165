package api

import "net/netip"

// For the SSH proxy. One that has retired goes on calling these for its open
// connections, so a newer daemon should keep their meaning.
var (
	GetHostKeys = Endpoint[None, [][]byte]{"GET", "/ssh/host-keys"}
	GetNetwork  = Endpoint[None, Network]{"GET", "/ssh/network"}
	CheckLogin  = Endpoint[Login, Grant]{"POST", "/ssh/check"}
	AdmitLogin  = Endpoint[Admission, Route]{"POST", "/ssh/admit"}
)

// Login is a claim to be a user.
type Login struct {
	User   string     `json:"user"`
	Target string     `json:"target"`
	Key    []byte     `json:"key"`
	From   netip.Addr `json:"from"`
	Silent string     `json:"silent"`
}

// Admission is a login whose key has been proven.
type Admission struct {
	Login    Login  `json:"login"`
	ProxyKey []byte `json:"proxy_key"`
}

// Route is the way to the node that takes a login.
type Route struct {
	Node        string         `json:"node"`
	Address     netip.AddrPort `json:"address"`
	HostKey     []byte         `json:"host_key"`
	Certificate []byte         `json:"certificate"`
	Notice      string         `json:"notice"`
}

// Grant is what a key lets its holder do.
type Grant struct {
	Command         string   `json:"command"`
	PTY             bool     `json:"pty"`
	PortForwarding  bool     `json:"port_forwarding"`
	AgentForwarding bool     `json:"agent_forwarding"`
	X11Forwarding   bool     `json:"x11_forwarding"`
	UserRC          bool     `json:"user_rc"`
	PermitOpen      []string `json:"permit_open"`
	PermitListen    []string `json:"permit_listen"`
	NoTouch         bool     `json:"no_touch"`
}

// Network is what lies around the nodes.
type Network struct {
	Bastion netip.Addr            `json:"bastion"`
	Nodes   map[string]netip.Addr `json:"nodes"`
	Private []netip.Prefix        `json:"private"`
}
