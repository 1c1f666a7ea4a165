package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"bastionctl/images"
	"bastionctl/test/lab/rig"
)

const (
	peerIP, clientIP = "10.20.0.2", "10.20.0.3"
	clientMAC        = "52:54:00:00:99:03"
	dhcpClients      = 1000
)

// netbootMachines returns one for the peer's servers and one for the clients, on the bastion's switch.
func netbootMachines(s rig.Script) (peer, client rig.Shell) {
	root := variant(s, "netboot", images.Recipe{Packages: []string{"kea-dhcp4-server", "kea-admin", "tftpd-hpa", "nftables"}})
	machine := func(name, mac, ip string) rig.Shell {
		sh, err := s.StrangerOf(root, name, mac)
		s.Must(err)
		s.Do(sh, "ip address add "+ip+"/22 dev eth0")
		return sh
	}
	s.SetUp()
	return machine("peer", "52:54:00:00:99:02", peerIP), machine("client", clientMAC, clientIP)
}

const keaConfig = `{"Dhcp4": {
	"interfaces-config": {"interfaces": ["eth0"], "dhcp-socket-type": "udp"},
	"lease-database": {"type": "memfile", "name": "/tmp/leases"},
	"host-reservation-identifiers": ["hw-address"],
	"loggers": [{"name": "kea-dhcp4", "severity": "ERROR"}],
	"subnet4": [{"id": 1, "subnet": "10.20.0.0/22", "reservations": [%s]}]
}}`

// benchDHCP has perfdhcp, as a relay, run whole exchanges for nodes that both servers know.
func benchDHCP(s rig.Script) []result {
	peer, client := netbootMachines(s)
	nodes := []byte("name,mac,ip\n")
	var reservations []string
	for i := range dhcpClients {
		mac, ip := fmt.Sprintf("00:0c:01:02:%02x:%02x", i>>8, i&255), fmt.Sprintf("10.20.%d.%d", (i+10)>>8, (i+10)&255)
		nodes = fmt.Appendf(nodes, "n%d,%s,%s\n", i, mac, ip)
		reservations = append(reservations, fmt.Sprintf(`{"hostname": "n%d", "hw-address": %q, "ip-address": %q}`, i, mac, ip))
	}
	s.Must(os.WriteFile(s.Share("nodes.csv"), nodes, 0o644))
	s.Must(os.WriteFile(s.Share("kea.json"), fmt.Appendf(nil, keaConfig, strings.Join(reservations, ",")), 0o644))
	s.Do(s.Admin, "bastionctl node import /mnt/nodes.csv")
	s.Do(peer, "mkdir -p /run/kea /run/lock/kea; KEA_DHCP_DATA_DIR=/tmp setsid -f kea-dhcp4 -c /mnt/kea.json >/tmp/kea.log 2>&1")
	s.Eventually(peer, "ss -lun | grep :67")
	ours := dhcpServer{Script: s, client: client, host: s.Admin, ip: rig.BastionLAN, pid: "$(cat /run/daemon.pid)"}
	kea := dhcpServer{Script: s, client: client, host: peer, ip: peerIP, pid: "$(pidof kea-dhcp4)"}
	rates := medians(3, ours.lossFreeRate, kea.lossFreeRate)
	cpu := medians(3, func() float64 { return ours.cpuAt(rates[1]) }, func() float64 { return kea.cpuAt(rates[1]) })
	limit, target := "", 2.0
	const overflows = `awk '/^Udp: [0-9]/ {print $6 + $7}' /proc/net/snmp`
	if number(s, s.Admin, overflows) == 0 && number(s, client, overflows) > 0 {
		limit, target = " (only perfdhcp's own socket overflowed)", 1
	}
	return []result{
		compare("DHCP: time between exchanges at the best rate without loss, beside Kea"+limit, "µs", 1e6/rates[0], 1e6/rates[1], target),
		compare("DHCP: processor time of an exchange at Kea's best rate", "µs", cpu[0], cpu[1], 2),
	}
}

type dhcpServer struct {
	rig.Script
	client, host rig.Shell
	ip, pid      string
}

const loadSeconds = 2

var perfdhcpFigure = regexp.MustCompile(`(?m)^(?:Rate|drops): (\S+)`)

// load returns the rate that perfdhcp reached, and whether nothing was lost.
func (d dhcpServer) load(rate float64) (reached float64, whole bool) {
	out := d.Do(d.client, fmt.Sprintf("perfdhcp -4 -l eth0 -b mac=00:0c:01:02:00:00 -R %d -r %.0f -n %.0f -W 100000 %s || [ $? = 3 ]", dhcpClients, rate, rate*loadSeconds, d.ip))
	figures := perfdhcpFigure.FindAllStringSubmatch(out, -1)
	d.Check(len(figures) == 3, "a rate and two counts of drops: %s", out)
	reached, err := strconv.ParseFloat(figures[0][1], 64)
	d.Must(err)
	return reached, figures[1][1] == "0" && figures[2][1] == "0"
}

// lossFreeRate climbs until something is lost twice running, or perfdhcp falls behind.
func (d dhcpServer) lossFreeRate() (best float64) {
	for rate, failures := 2000.0, 0; failures < 2; {
		if reached, whole := d.load(rate); whole && reached > best*1.1 {
			best, failures, rate = reached, 0, rate*1.4
		} else {
			failures++
		}
	}
	return best
}

func (d dhcpServer) cpuAt(rate float64) float64 {
	used := func() float64 {
		return number(d.Script, d.host, `cat /proc/`+d.pid+`/task/*/schedstat | awk '{n += $1} END {printf "%f", n / 1000}'`)
	}
	before := used()
	d.load(rate)
	return (used() - before) / (rate * loadSeconds)
}

// benchTFTP has curl fetch the stock kernel, in blocks of 1468 bytes.
func benchTFTP(s rig.Script) (results []result) {
	peer, client := netbootMachines(s)
	s.Must(s.ShareImage("stock", nil))
	s.Do(s.Admin, "bastionctl image import /mnt/stock.tar --name stock; bastionctl node add client --mac "+clientMAC+" --ip "+clientIP)
	s.Exits(1, s.Admin, "bastionctl reimage client --image stock --yes --timeout 1s", "the order stands")
	s.Do(peer, "cp -L /vmlinuz /srv/tftp/kernel.img; chmod 644 /srv/tftp/*; in.tftpd -4 --listen --secure /srv/tftp")
	fetch := func(server string, clients int) func() float64 {
		return timed(s, client, fmt.Sprintf("seq %d | xargs -P0 -I{} sh -c 'curl -sS --tftp-blksize 1468 tftp://%s/kernel.img | cmp - /vmlinuz'", clients, server))
	}
	for _, clients := range []int{32, 1} {
		times := medians(9, fetch(rig.BastionLAN, clients), fetch(peerIP, clients))
		results = append(results, compare(fmt.Sprintf("TFTP to %d, beside tftpd-hpa", clients), "s", times[0], times[1], 0.9))
	}
	for _, on := range []rig.Shell{client, s.Admin} {
		s.Do(on, "nft 'add table ip loss; add chain ip loss in { type filter hook input priority 0; }; add rule ip loss in udp dport != 69 numgen random mod 100 0 drop'")
	}
	return append(results, compare("TFTP with 1% loss each way, beside none", "s", medians(9, fetch(rig.BastionLAN, 1))[0], results[1].Ours, 1.0/3))
}
