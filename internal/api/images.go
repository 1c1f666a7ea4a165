package api

import "time"

// For root.
var (
	ListImages   = Endpoint[None, []Image]{"GET", "/images"}
	ShowImage    = Endpoint[string, ImageDetail]{"POST", "/images/show"}
	CaptureImage = Endpoint[Capture, Image]{"POST", "/images/capture"}
	DiffImages   = Endpoint[Comparison, Difference]{"POST", "/images/diff"}
	RemoveImages = Endpoint[[]string, Removal]{"POST", "/images/remove"}
)

// ImagePath, followed by a name, is for root. A PUT of a tar archive returns
// the Image, and a GET returns its root file system, in EROFS.
const ImagePath = "/images/"

// Image is a system that nodes can run.
type Image struct {
	Name       string    `json:"name"`
	ID         string    `json:"id"`
	Kernel     string    `json:"kernel"`
	KernelArgs string    `json:"kernel_args"`
	Size       int64     `json:"size"`
	Added      time.Time `json:"added"`
	Uses       []string  `json:"uses"` // which nodes need it, and for what
}

// ImageDetail is an image with what it takes a look inside to tell.
type ImageDetail struct {
	Image
	Compressed int64             `json:"compressed"`
	Packages   map[string]string `json:"packages"` // their versions
}

// Capture asks for an image of a node's system.
type Capture struct {
	Node string `json:"node"`
	Name string `json:"name"`
}

// Comparison names two images, or a node to compare with its own.
type Comparison struct {
	Before string `json:"before"`
	After  string `json:"after"`
	Node   string `json:"node"`
}

// Difference is what turns one system into another.
type Difference struct {
	Packages []PackageChange `json:"packages"`
	Files    []FileChange    `json:"files"`
}

// PackageChange has no version where the package is not installed.
type PackageChange struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// FileChange is a path that was added, removed or changed.
type FileChange struct {
	Path   string   `json:"path"`
	Change string   `json:"change"`
	What   []string `json:"what,omitempty"` // type, content, mode, owner, attributes
}

// Removal is how many bytes removing images has freed.
type Removal struct {
	Freed int64 `json:"freed"`
}
