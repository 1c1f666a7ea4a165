package accounts

import (
	"strings"
	"testing"
)

func TestAMachinesOwnPeopleStayAsTheyAre(t *testing.T) {
	old := nodeFiles{
		passwd: "same:x:2001:2001::/data/same:/bin/zsh\nnamesake:x:1000:1000::/home/namesake:/bin/sh\n",
		group:  "docker:x:998:from-ldap\n",
		subuid: "from-ldap:2278817792:65536\n", // the range that new would get
	}
	roster := Roster{Users: parseUsers("same:x:2001:2001::/home/same:/bin/sh\nnamesake:x:2002:2002::/home/namesake:/bin/sh\n" +
		"clash:x:2003:2003::/home/clash:/bin/sh\nnew:x:2004:2004::/home/new:/bin/sh\n")}
	fitted, conflicts := roster.beside(parseUsers(old.passwd+"from-ldap:x:2003:2003::/net/ldap:/bin/sh\n"), "/cluster")
	files, more := fitted.merge(old, func(string) bool { return true })
	if files.passwd != old.passwd+"new:x:2004:2004::/cluster/home/new:/bin/sh\n" || files.group != old.group+"cluster:x:60001:same,new\n" {
		t.Errorf("got\n%s%s", files.passwd, files.group)
	}
	if files.subuid != old.subuid+"new:2278883328:65536\n" {
		t.Errorf("got %s", files.subuid)
	}
	if said := strings.Join(conflicts, "\n"); len(conflicts) != 2 || more != nil || !strings.Contains(said, "namesake (uid 1000)") || !strings.Contains(said, "from-ldap") {
		t.Errorf("conflicts: %q and %q", conflicts, more)
	}
}
