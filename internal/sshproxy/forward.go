package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

// The node makes every forwarded connection, so none can reach the bastion's
// loopback. This file decides which ones it is asked for.

// Network is what lies around the nodes.
type Network struct {
	Bastion netip.Addr            `json:"bastion"`
	Nodes   map[string]netip.Addr `json:"nodes"`
	// Private are the bastion's inner networks. What is on them and is no
	// node is a BMC, a switch or a PDU, and no forward leads there.
	Private []netip.Prefix `json:"private"`
}

// directTCPIP is what ssh -L, -D, -W and -J send (RFC 4254, 7.2).
type directTCPIP struct {
	Host       string
	Port       uint32
	Origin     string
	OriginPort uint32
}

var (
	errNoAddress    = errors.New("no address is known for that name")
	errNotPermitted = errors.New("your key does not permit that")
)

// vet returns the details to open a channel on the node with, or else the node
// that it is a jump to.
func (l *link) vet(ctx context.Context, open ssh.NewChannel) (details []byte, jumpTo string, err error) {
	switch kind := open.ChannelType(); kind {
	case "session":
		return open.ExtraData(), "", nil
	case "direct-tcpip":
		return l.vetPort(ctx, open.ExtraData())
	case "direct-streamlocal@openssh.com":
		if !l.grant.MayOpenSocket() {
			return nil, "", errNotPermitted
		}
		l.log.Info("forward", "kind", kind, "to", socketPath(open.ExtraData()))
		return open.ExtraData(), "", nil
	}
	return nil, "", errors.New("the bastion does not relay that kind of channel")
}

func (l *link) vetPort(ctx context.Context, details []byte) (_ []byte, jumpTo string, err error) {
	var asked directTCPIP
	if err := ssh.Unmarshal(details, &asked); err != nil {
		return nil, "", err
	}
	to := hostPort(asked.Host, asked.Port)
	if !l.grant.MayOpen(asked.Host, asked.Port) {
		return nil, "", fmt.Errorf("%s: %w", to, errNotPermitted)
	}
	if !isLocal(asked.Host) {
		// The node is given the address that was vetted, not a name that could lead elsewhere.
		addr, node, err := l.gatekeeper.Network(ctx).locate(ctx, asked.Host)
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", to, err)
		}
		if asked.Host = addr.String(); asked.Port == 22 {
			jumpTo = node
		}
	}
	l.log.Info("forward", "kind", "direct-tcpip", "to", to)
	return ssh.Marshal(asked), jumpTo, nil
}

func isLocal(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || slices.Contains([]string{"localhost", "ip6-localhost", "ip6-loopback"}, strings.ToLower(host))
}

// locate returns a host's address, and its name if it is a node.
func (n Network) locate(ctx context.Context, host string) (addr netip.Addr, node string, err error) {
	name := strings.ToLower(host)
	if addr, ok := n.Nodes[name]; ok {
		return addr, name, nil
	}
	if name == "bastion" {
		return n.Bastion, "", nil
	}
	// Nodes have the bastion's name servers, and reach the outside by IPv4.
	if addr, err = netip.ParseAddr(host); err != nil {
		found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
		if len(found) == 0 {
			return addr, "", errNoAddress
		}
		addr = found[0]
	}
	addr = addr.Unmap()
	for name, ip := range n.Nodes {
		if ip == addr {
			return addr, name, nil
		}
	}
	// Many a BMC also answers on a link-local address, on the switch or on a USB port inside the node.
	if addr.IsLinkLocalUnicast() || addr != n.Bastion && slices.ContainsFunc(n.Private, func(p netip.Prefix) bool { return p.Contains(addr.WithZone("")) }) {
		return addr, "", errors.New("on the cluster's own networks, a forward may lead only to a node")
	}
	return addr, "", nil
}

// mayRequest vets and logs ssh -R. Other global requests pass.
func (l *link) mayRequest(req *ssh.Request) bool {
	var permitted bool
	var on string
	switch req.Type {
	case "tcpip-forward":
		var asked struct {
			Host string
			Port uint32
		}
		permitted = ssh.Unmarshal(req.Payload, &asked) == nil && l.grant.MayListen(asked.Host, asked.Port)
		on = hostPort(asked.Host, asked.Port)
	case "streamlocal-forward@openssh.com":
		permitted, on = l.grant.PortForwarding, socketPath(req.Payload)
	default:
		return true
	}
	if permitted {
		l.log.Info("forward", "kind", req.Type, "on", on)
	} else {
		l.log.Info("forward refused", "kind", req.Type, "on", on, "reason", errNotPermitted)
	}
	return permitted
}

func hostPort(host string, port uint32) string {
	return net.JoinHostPort(fmt.Sprintf("%.255s", host), strconv.Itoa(int(port)))
}

// socketPath is for the log. It is the node that refuses a malformed request.
func socketPath(details []byte) string {
	var asked struct {
		Path string
		Rest []byte `ssh:"rest"`
	}
	_ = ssh.Unmarshal(details, &asked)
	return fmt.Sprintf("%.255s", asked.Path)
}
