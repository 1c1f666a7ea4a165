package wire

import (
	"cmp"
	"os"
	"strconv"
	"strings"
)

// Pace limits the fetches of running nodes, whose links also carry NFS. Both are in Mbit/s.
type Pace struct {
	Fixed   int `json:"fixed"`   // by the admin
	Bastion int `json:"bastion"` // the speed of its link, if known
}

// Rate returns the bytes a second for a node with a link of that speed: unless
// it is fixed, half of the slower link.
func (p Pace) Rate(linkSpeed int) int64 {
	const assumed, bytesPerMbit = 1000, 125_000
	slower := min(cmp.Or(p.Bastion, linkSpeed, assumed), cmp.Or(linkSpeed, p.Bastion, assumed))
	return int64(cmp.Or(p.Fixed, slower/2)) * bytesPerMbit
}

// LinkSpeed returns that of an interface in Mbit/s, or 0 if it does not tell.
func LinkSpeed(iface string) int {
	text, _ := os.ReadFile("/sys/class/net/" + iface + "/speed")
	speed, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return max(speed, 0)
}
