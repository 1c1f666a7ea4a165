package accounts

import (
	"fmt"
	"testing"
)

func TestPermits(t *testing.T) {
	g := Grant{PortForwarding: true, PermitOpen: []string{"localhost:80", "[::1]:*", "*:443"}, PermitListen: []string{"*:90", "local*:91"}}
	wantText(t, fmt.Sprint(g.MayOpen("localhost", 80), g.MayOpen("::1", 7), g.MayOpen("any", 443), g.MayListen("", 90), g.MayListen("LOCALHOST", 91)), "true true true true true")
	wantText(t, fmt.Sprint(g.MayOpen("127.0.0.1", 80), g.MayOpen("localhost", 80+1<<16), g.MayOpenSocket(), g.MayListen("", 91), g.MayListen("localhost", 0)), "false false false false false")
	g.PortForwarding = false
	wantText(t, fmt.Sprint(g.MayOpen("localhost", 80), g.MayListen("", 90), all.MayOpen("any", 1), all.MayOpenSocket()), "false false true true")
}
