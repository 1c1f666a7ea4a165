// Package dns answers for the cluster's names and addresses, and passes other
// questions on to the bastion's own name servers.
package dns

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// ttl is short, so that a node that is added or replaced is soon known.
const ttl = 60

// Zone is what the server knows by itself.
type Zone struct {
	Domain  string       // in lower case, with no dot at the end
	Address netip.Prefix // the bastion's, with the length of the network that is served
	Lookup  func(name string) (netip.Addr, bool)
	Name    func(netip.Addr) (string, bool)
}

// resolve completes the reply to a question, and reports whether it was the zone's to answer.
func (z Zone) resolve(q dnsmessage.Question, reply *dnsmessage.Message) bool {
	name := strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))
	host, inDomain := strings.CutSuffix(name, "."+z.Domain)
	apex := z.Domain
	var kind dnsmessage.Type
	var record dnsmessage.ResourceBody
	if ip, known := z.Lookup(host); known {
		kind, record = dnsmessage.TypeA, &dnsmessage.AResource{A: ip.As4()}
	} else if ip := reversed(name); z.Address.Contains(ip) {
		_, apex, _ = strings.Cut(name, ".")
		if host, known := z.Name(ip); known {
			kind, record = dnsmessage.TypePTR, &dnsmessage.PTRResource{PTR: dnsmessage.MustNewName(host + "." + z.Domain + ".")}
		}
	} else if name == z.Domain {
		kind, record = dnsmessage.TypeSOA, z.soa()
	} else if !inDomain {
		return false
	}
	reply.Authoritative = true
	if record != nil && (q.Type == kind || q.Type == dnsmessage.TypeALL) {
		reply.Answers = []dnsmessage.Resource{resource(q.Name, record)}
		return true
	}
	if record == nil {
		reply.RCode = dnsmessage.RCodeNameError
	}
	if strings.HasSuffix(name, apex) { // a bare name lies in no zone of ours
		reply.Authorities = []dnsmessage.Resource{resource(dnsmessage.MustNewName(apex+"."), z.soa())}
	}
	return true
}

// soa tells caches how long to remember that something does not exist (RFC 2308).
func (z Zone) soa() dnsmessage.ResourceBody {
	bastion := dnsmessage.MustNewName("bastion." + z.Domain + ".")
	return &dnsmessage.SOAResource{NS: bastion, MBox: bastion, Serial: 1, Refresh: ttl, Retry: ttl, Expire: ttl, MinTTL: ttl}
}

func resource(name dnsmessage.Name, body dnsmessage.ResourceBody) dnsmessage.Resource {
	return dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET, TTL: ttl}, Body: body}
}

// reversed returns the address that a name in in-addr.arpa stands for, if any.
func reversed(name string) (ip netip.Addr) {
	if digits, ok := strings.CutSuffix(name, ".in-addr.arpa"); ok {
		bytes := strings.Split(digits, ".")
		slices.Reverse(bytes)
		ip, _ = netip.ParseAddr(strings.Join(bytes, "."))
	}
	return ip
}
