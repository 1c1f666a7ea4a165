// Package clock gives the cluster the bastion's time, by SNTP (RFC 4330).
package clock

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"bastionctl/internal/listen"
)

// Port is NTP's.
const Port = 123

const (
	packetSize             = 48
	modeClient, modeServer = 3, 4
	// stratum is the customary one for a clock that is taken on trust, so a client that has a better source prefers that.
	stratum   = 10
	precision = 0xec // 2⁻²⁰ s
)

// Serve answers the machines of a network until ctx ends, and closes conn.
func Serve(ctx context.Context, conn *net.UDPConn, network netip.Prefix) error {
	return listen.Until(ctx, "time", func() error {
		for request := make([]byte, 512); ; {
			n, from, err := conn.ReadFromUDPAddrPort(request)
			if err != nil {
				return err
			}
			if answer := reply(request[:n], time.Now()); answer != nil && network.Contains(from.Addr()) {
				_, _ = conn.WriteToUDPAddrPort(answer, from) // a client that misses it asks again
			}
		}
	}, func() { conn.Close() })
}

// reply is never longer than the request, and answers no other server.
func reply(request []byte, now time.Time) []byte {
	const modeBits, versionBits = 0b111, 0b111000
	if len(request) < packetSize || request[0]&modeBits != modeClient {
		return nil
	}
	const epoch1900 = 2208988800
	stamp := binary.BigEndian.AppendUint64(nil, uint64(now.Unix()+epoch1900)<<32|uint64(now.Nanosecond())<<32/1e9)
	answer := make([]byte, packetSize)
	copy(answer, []byte{request[0]&versionBits | modeServer, stratum, request[2], precision})
	copy(answer[12:], "LOCL")
	copy(answer[16:], stamp)          // reference
	copy(answer[24:], request[40:48]) // origin
	copy(answer[32:], stamp)          // receive
	copy(answer[40:], stamp)          // transmit
	return answer
}
