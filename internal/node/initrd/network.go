package initrd

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"bastionctl/internal/node"
	"bastionctl/internal/wire"
	"bastionctl/pxe"
)

const (
	nicTime = 15 * time.Second
	// searchTime outlasts a switch port that blocks for 50 s after the link comes up.
	searchTime = 70 * time.Second
)

// connect gives the node its fixed address, which the image inherits.
func (m *machine) connect(ctx context.Context) error {
	iface, err := node.Interface(m.params.MAC)
	for deadline := time.Now().Add(nicTime); err != nil && time.Now().Before(deadline); time.Sleep(poll) {
		m.modules.loadDrivers()
		iface, err = node.Interface(m.params.MAC)
	}
	address, addressErr := netlink.ParseAddr(m.params.Address.String())
	if err != nil && addressErr == nil && m.params.From == wire.FromDisk && !m.params.Untried() {
		if other, found := m.search(ctx, address); found {
			m.log.Info("using another network card", "mac", other.HardwareAddr, "missing", m.params.MAC)
			iface, err, m.params.MAC = other, nil, other.HardwareAddr.String()
		}
	}
	if err := errors.Join(err, addressErr); err != nil {
		return err
	}
	if err := node.Arm(m.params.MAC); err != nil {
		m.log.Info("not armed for waking", "error", err) // the agent tells the bastion
	}
	return errors.Join(
		netlink.AddrReplace(linkOf(iface), address),
		netlink.LinkSetUp(linkOf(iface)),
		netlink.RouteReplace(&netlink.Route{LinkIndex: iface.Index, Gw: m.params.Bastion.AsSlice()}),
	)
}

func linkOf(iface net.Interface) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: iface.Index, Name: iface.Name}}
}

// search finds the card behind which the bastion answers, for a disk that has moved to another board.
func (m *machine) search(ctx context.Context, address *netlink.Addr) (found net.Interface, _ bool) {
	cards, _ := net.Interfaces() // then there are none to try
	cards = slices.DeleteFunc(cards, func(card net.Interface) bool {
		return len(card.HardwareAddr) != 6 || netlink.LinkSetUp(linkOf(card)) != nil
	})
	for deadline := time.Now().Add(searchTime); len(cards) > 0 && found.Index == 0 && time.Now().Before(deadline); time.Sleep(poll) {
		for _, card := range cards {
			err := netlink.AddrReplace(linkOf(card), address)
			bastion, resolveErr := pxe.Resolve(ctx, card.Name, m.params.Bastion, time.Second)
			if errors.Join(err, resolveErr, netlink.AddrDel(linkOf(card), address)) == nil && bastion != nil {
				found = card
				break
			}
		}
	}
	for _, card := range cards {
		if card.Index != found.Index {
			_ = netlink.LinkSetDown(linkOf(card)) // it has no address, so it does no harm
		}
	}
	return found, found.Index != 0
}
