package api

// For root.
var (
	ListUsers    = Endpoint[None, []User]{"GET", "/users"}
	AddUser      = Endpoint[NewUser, User]{"POST", "/users"}
	ImportUsers  = Endpoint[UserImport, []Candidate]{"POST", "/users/import"}
	DisableUsers = Endpoint[Disabling, []User]{"POST", "/users/disable"}
)

// NewUser describes a user to add.
type NewUser struct {
	Name    string `json:"name"`
	KeyFile []byte `json:"key_file"`
}

// User is a member of the cluster.
type User struct {
	Name       string   `json:"name"`
	UID        int      `json:"uid"`
	Admin      bool     `json:"admin"`
	State      string   `json:"state"`              // active, disabled or expired
	Nodes      []string `json:"nodes"`              // where they have work
	Collisions []string `json:"collisions"`         // nodes whose image uses their name or uid
	Warnings   []string `json:"warnings,omitempty"` // about their keys, after an add
}

// UserImport names accounts of the bastion. No names stands for everyone who suits.
type UserImport struct {
	Names  []string `json:"names"`
	DryRun bool     `json:"dry_run"`
}

// Candidate is an account, and what an import does with it.
type Candidate struct {
	Name        string   `json:"name"`
	UID         int      `json:"uid"`
	Admin       bool     `json:"admin"`
	LosesShell  bool     `json:"loses_shell"` // on the bastion
	Home        string   `json:"home"`        // on the bastion
	ClusterHome string   `json:"cluster_home"`
	Keys        int      `json:"keys"`
	Warnings    []string `json:"warnings"`
	Skipped     string   `json:"skipped"` // why, if it is
}

// Disabling disables users, or enables them again.
type Disabling struct {
	Names    []string `json:"names"`
	Disabled bool     `json:"disabled"`
}
