package light

import (
	"os"
	"strings"
	"testing"

	"bastionctl/internal/api"
	"bastionctl/test/lab/rig"
)

func TestAListIsImportedWholeOrNotAtAllAndExportsAsItCame(t *testing.T) {
	t.Parallel()
	s := rig.ForTest(t, rig.Options{})
	s.SetUp()
	for _, name := range []string{"excel-bom-crlf.csv", "must-refuse.csv", "dnsmasq.conf"} {
		text, err := os.ReadFile("../../../internal/nodefile/testdata/" + name)
		s.Must(err)
		s.Must(os.WriteFile(s.Share(name), text, 0o644))
	}
	s.Exits(1, s.Admin, "bastionctl node import /mnt/must-refuse.csv", "nothing was imported", "must-refuse.csv:3: ", "must-refuse.csv:15: ")
	s.Do(s.Admin, "bastionctl node import /mnt/dnsmasq.conf --dry-run; bastionctl status", "would be 8 added", "is a BMC", "No nodes yet")
	s.Do(s.Admin, "bastionctl node import /mnt/excel-bom-crlf.csv; bastionctl node tag gpu01 a100 4090", "8 added")
	s.Do(s.Admin, "bastionctl node import /mnt/dnsmasq.conf", "0 added, 1 extended, 7 unchanged")
	exported := s.Do(s.Admin, "bastionctl node export | tee nodes.csv", "gpu04,00:00:5e:00:53:04 00:00:5e:00:53:44,10.20.0.14,\n")
	again := s.Do(s.Admin, "{ bastionctl node remove all --yes && bastionctl node import - <nodes.csv; } >/dev/null && bastionctl node export")
	s.Check(again == exported, "the same nodes")
}

func TestMachinesAreDiscoveredNamedAndReplaced(t *testing.T) {
	s := newLab(t)
	s.SetUp()
	s.Do(s.Admin, "bastionctl node remove all --yes; bastionctl node discover", "No unknown machine")
	for _, n := range []*rig.Node{s.Nodes[1], s.Nodes[0]} {
		n.PowerOn()
		s.Eventually(s.Admin, "bastionctl node discover | grep '"+n.MAC+" *iPXE'")
	}
	s.Exits(1, s.Admin, "bastionctl node discover --name 'a[1-3]' --yes", "3 names for 2 machines")
	s.Do(s.Admin, "bastionctl node discover --name 'a[1-2]' --yes && bastionctl reimage all --yes && bastionctl node discover", "No unknown machine")
	before := s.Node("a1")
	s.Check(before.MACs[0] == s.Nodes[1].MAC, "the first to ask to get the first name")
	s.Do(s.Admin, "bastionctl node logs a1", "start  offer", "s  init ", "s  ready ")

	n := s.Nodes[1]
	s.Do(n.Root(), "echo kept >/var/lib/bastion/note")
	s.Exits(1, s.Admin, "bastionctl node replace a1 --mac 52:54:00:00:77:77", "is running")
	n.Unplug()
	s.Await("down", "a1")
	n.MAC = "52:54:00:00:77:77"
	n.Plug()
	s.Do(s.Admin, "bastionctl node replace a1 --mac "+n.MAC)
	s.Await("ready", "a1")
	s.Do(n.Root(), "hostname; ip -br address; cat /var/lib/bastion/note", "a1\n", before.IP.String()+"/", "kept")
}

func TestABMCKeepsItsLeaseThroughACrashAndGetsNamesAndTime(t *testing.T) {
	s := newCluster(t)
	bmc, err := s.Stranger("bmc", "52:54:00:00:99:98")
	s.Must(err)
	// Without a writable /sys, networkd does not wait for udev.
	s.Do(bmc, `mount -t sysfs -o ro sysfs /sys; rm /etc/systemd/network/*; printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n' >/etc/systemd/network/lan.network
		install -d -o systemd-network /run/systemd/netif; setsid -f /lib/systemd/systemd-networkd >/tmp/log 2>&1`)
	s.Eventually(bmc, "ip address show eth0 | grep 10.20.3.254/22")
	s.Do(bmc, "cat /run/systemd/netif/leases/*", "DNS=10.20.0.1", "NTP=10.20.0.1", "DOMAINNAME=cluster.internal")
	s.Must(s.KillDaemon())
	s.Must(s.Serve(s.Ctx))
	s.Check(rig.Query[[]api.Stranger](s, "node discover")[0].IP.String() == "10.20.3.254", "the lease to be on record")
	s.Exits(1, s.Admin, "bastionctl node add gpu03 --mac 52:54:00:00:00:03 --ip 10.20.3.254", "is lent to 52:54:00:00:99:98")

	s.Do(s.Nodes[0].Root(), "getent -s dns ahostsv4 gpu02; getent -s dns hosts 10.20.0.1", "10.20.0.12 ", "bastion.cluster.internal")
	s.Do(bmc, "printf '#%47s' | nc -uW1 -w5 10.20.0.1 123 | tr -cd A-Z", "LOCL")
	s.Exits(1, s.Outside, "nc -zw1 bastion 53 || nc -zw1 10.20.0.1 53")
}

func TestDoctorChangesNothingAndGivesAFixForEachFinding(t *testing.T) {
	t.Parallel()
	s := rig.ForTest(t, rig.Options{})
	s.Do(s.Admin, "bastionctl doctor", "Nothing is in the way", "add --lan")
	old, err := s.Stranger("old", "52:54:00:00:99:97")
	s.Must(err)
	s.Do(old, "ip address add 10.20.0.2/22 dev eth0")
	s.Do(s.Host(), "cp /bin/busybox "+s.Share(""))
	s.Do(old, `printf 'interface eth0\nstart 10.20.0.50\nend 10.20.0.60\n' >/tmp/conf; /mnt/busybox udhcpd -a 10 /tmp/conf >/dev/null 2>&1`)
	s.Do(s.Admin, `ip link set eth1 up; ip route add 10.20.2.0/24 dev eth0; mv /usr/lib/ipxe /usr/lib/gone; usermod --home /srv/bastion/home/ops ops
		setsid -f nc -ul 69 >&- 2>&-; setsid -f nc -ul 127.0.0.53 53 >&- 2>&-
		nft 'add table ip filter; add chain ip filter DOCKER-USER; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }; add rule ip filter FORWARD jump DOCKER-USER'`)
	const fingerprint = "nft list ruleset; ip -4 address; find /etc /var /srv /usr -newer /tmp/mark"
	before := s.Do(s.Admin, "touch /tmp/mark; "+fingerprint)
	out := s.Exits(1, s.Admin, "bastionctl doctor --lan eth1 --address 10.20.0.1/22", "apt install ipxe", "overlaps 10.20.2.0/24 on eth0",
		"holds the home of the admin ops", `"nc" (pid `, "UDP port 69", "Docker's firewall", "another DHCP server, 10.20.0.2,", "problems found: 6")
	s.Check(strings.Count(out, "fix: ") == 6 && s.Do(s.Admin, fingerprint) == before, "six fixes, and the machine as it was")
}

func TestAnotherDNSServerIsNamedAndStopsNothing(t *testing.T) {
	s := newLab(t)
	s.Do(s.Admin, "setsid -f nc -ul 53 >&- 2>&-")
	s.BringUp()
	s.Do(s.Admin, "bastionctl status; pkill -f '^nc -ul 53'", `problem: serving DNS on eth1: "nc" (pid `)
	s.Eventually(s.Nodes[0].Root(), "getent -s dns ahostsv4 gpu02")
	s.Do(s.Admin, "! bastionctl status | grep problem && bastionctl doctor", "Nothing is in the way")
}

// A light node cannot run in RAM, so it starts as one does whose disk comes first.
func TestARescueRestartsANodeAndIsGivenUpIfThatStartsAsUsual(t *testing.T) {
	s := newCluster(t)
	s.Exits(1, s.Admin, "bastionctl node rescue gpu01", "add --yes")
	s.Exits(1, s.Admin, "bastionctl node rescue gpu01 --yes", "is no longer in rescue")
	s.Await("ready", "gpu01")
	s.Check(s.Nodes[0].Starts() == 2 && s.Nodes[1].Starts() == 1, "one restart")
}
