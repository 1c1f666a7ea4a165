package config

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
)

const noPool = "none"

// PoolRange returns the first and last address that may be lent, or zeros if
// none may. By default that is the upper half of the network, unless the
// network has the default route, and so other people's machines.
func (n Network) PoolRange() (first, last netip.Addr) {
	if n.Pool == "" && !n.LANHasDefaultRoute && n.Address.Addr().Is4() {
		base, size := binary.BigEndian.Uint32(n.Address.Masked().Addr().AsSlice()), uint32(1)<<(32-n.Address.Bits())
		at := func(offset uint32) netip.Addr {
			return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, base+offset)))
		}
		return at(size / 2), at(size - 2)
	}
	from, to, _ := strings.Cut(n.Pool, "-")
	first, _ = netip.ParseAddr(strings.TrimSpace(from)) // Validate sees to errors
	last, _ = netip.ParseAddr(strings.TrimSpace(to))
	return first, last
}

func checkPool(n Network) error {
	first, last := n.PoolRange()
	if n.Pool == "" || n.Pool == noPool || n.Address.Contains(first) && n.Address.Contains(last) && !last.Less(first) {
		return nil
	}
	return fmt.Errorf("%.80q is not a range within %s; write FIRST-LAST, or %q", n.Pool, n.Address.Masked(), noPool)
}
