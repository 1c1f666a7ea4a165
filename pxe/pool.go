package pxe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/arp"
)

// Pool lends addresses to the machines that the Inventory does not know, such
// as BMCs. Its methods are called concurrently, and may wait for a disk.
type Pool interface {
	// Meet notes a machine, and sets an address aside for it if there is one.
	// It also reports whether the machine has a lease of that address.
	Meet(v Visitor, wish netip.Addr) (ip netip.Addr, leased bool)
	// Lease durably gives a machine the address that is set aside for it. For
	// another it returns ErrNotYours, or ErrNoRecord if that may be another server's.
	Lease(mac string, ip netip.Addr, duration time.Duration) error
	Release(mac string, ip netip.Addr)
	// Avoid takes a machine's address out of use, since another has it.
	Avoid(mac string, ip netip.Addr)
}

// The refusals of a Pool.
var (
	ErrNotYours = errors.New("the address is not this machine's")
	ErrNoRecord = errors.New("nothing is known of the address")
)

// Visitor is what a machine says of itself, unchecked.
type Visitor struct {
	MAC      string
	Firmware string // if it is trying to boot
	Class    string // of its DHCP client
	HostName string
	Port     string // of its switch, if a relay tells
}

const (
	poolLease = time.Hour
	// probeTime also lets a server that knows the machine answer first.
	probeTime = time.Second
	maxProbes = 3
)

func visitor(req *dhcpv4.DHCPv4) Visitor {
	v := Visitor{MAC: req.ClientHWAddr.String(), Class: req.ClassIdentifier(), HostName: req.HostName()}
	if from := classify(req); from != system {
		v.Firmware, v.Class = string(from), ""
	}
	if relay := req.RelayAgentInfo(); relay != nil {
		v.Port = string(relay.Get(dhcpv4.AgentCircuitIDSubOption))
	}
	return v
}

// lend returns what a stranger is to be told, following RFC 2131 section 4.3.
func (d *dhcpServer) lend(ctx context.Context, req *dhcpv4.DHCPv4) (grant, error) {
	mac, ip := req.ClientHWAddr.String(), requested(req)
	switch req.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return d.offer(ctx, req)
	case dhcpv4.MessageTypeRequest:
		switch err := d.Pool.Lease(mac, ip, poolLease); {
		case err == nil:
			return grant{kind: dhcpv4.MessageTypeAck, ip: ip, lease: poolLease}, nil
		case errors.Is(err, ErrNoRecord) && req.ServerIdentifier() == nil:
		case errors.Is(err, ErrNoRecord) || errors.Is(err, ErrNotYours):
			return grant{kind: dhcpv4.MessageTypeNak}, nil
		default:
			return grant{}, err
		}
	case dhcpv4.MessageTypeRelease:
		d.Pool.Release(mac, ip)
	case dhcpv4.MessageTypeDecline:
		d.Pool.Avoid(mac, ip)
	case dhcpv4.MessageTypeInform:
		return d.inform(req), nil
	}
	return grant{}, nil
}

// offer first makes sure that nothing with a fixed address sits where the pool is.
func (d *dhcpServer) offer(ctx context.Context, req *dhcpv4.DHCPv4) (grant, error) {
	v := visitor(req)
	for range maxProbes {
		ip, leased := d.Pool.Meet(v, requested(req))
		if !ip.IsValid() {
			break
		}
		if !leased {
			if holder, err := Resolve(ctx, d.Interface, ip, probeTime); err != nil {
				return grant{}, err
			} else if holder != nil && holder.String() != v.MAC {
				d.Pool.Avoid(v.MAC, ip)
				continue
			}
		}
		return grant{kind: dhcpv4.MessageTypeOffer, ip: ip, lease: poolLease}, nil
	}
	return grant{}, nil
}

// Resolve asks twice by ARP who has an address, and returns nil if nobody answers in time.
func Resolve(ctx context.Context, name string, ip netip.Addr, patience time.Duration) (net.HardwareAddr, error) {
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	client, err := arp.Dial(iface)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	for range 2 {
		_ = client.SetDeadline(time.Now().Add(patience / 2)) // fails only once it is closed
		if holder, err := client.Resolve(ip); !errors.Is(err, os.ErrDeadlineExceeded) {
			return holder, err
		}
	}
	return nil, nil
}

// Range is the addresses from First to Last. The zero value holds none.
type Range struct{ First, Last netip.Addr }

// Contains reports whether ip lies in the range.
func (r Range) Contains(ip netip.Addr) bool {
	return ip.IsValid() && !ip.Less(r.First) && !r.Last.Less(ip)
}
