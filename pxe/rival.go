package pxe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
)

// Servers returns the DHCP servers that make an offer on an interface, to its
// own MAC or to one of others. It accepts none, so no lease comes of it.
func Servers(ctx context.Context, name string, others []net.HardwareAddr, patience time.Duration) (servers []netip.Addr, err error) {
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	conn, err := nclient4.NewRawUDPConn(name, dhcpClientPort)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	asked := map[dhcpv4.TransactionID]bool{}
	// Servers that only help machines to boot answer nothing but firmware.
	asFirmware := func(req *dhcpv4.DHCPv4) {
		req.UpdateOption(dhcpv4.OptClassIdentifier(pxeClient + ":Arch:00007:UNDI:003016"))
		req.UpdateOption(dhcpv4.OptClientArch(iana.EFI_X86_64))
	}
	for _, mac := range append([]net.HardwareAddr{iface.HardwareAddr}, others...) {
		for _, guise := range []dhcpv4.Modifier{dhcpv4.WithBroadcast(true), asFirmware} {
			discover, err := dhcpv4.NewDiscovery(mac, dhcpv4.WithBroadcast(true), guise)
			if err == nil {
				asked[discover.TransactionID] = true
				_, err = conn.WriteTo(discover.ToBytes(), nclient4.DefaultServers)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	for packet := make([]byte, maxPacket); ; {
		n, _, err := conn.ReadFrom(packet)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return servers, nil
		} else if err != nil {
			return nil, err
		}
		if offer, err := dhcpv4.FromBytes(packet[:n]); err == nil && asked[offer.TransactionID] {
			if server := addrOf(offer.ServerIdentifier()); !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
}
