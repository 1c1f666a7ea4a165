package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"bastionctl/internal/api"
	"bastionctl/test/lab/rig"
)

// blank is the stock image sent to blank nodes. One copy is its compressed size
// over the rate that curl gets from nginx. The peers send a `zstd -3` tarball.
type blank struct {
	rig.Script
	took            map[string]float64 // by node, from the order until the image is verified and synced
	sent, trunk     float64            // megabytes that left the bastion, and that crossed between the switches
	cpu             float64
	copyTime, bytes float64
}

func install(s rig.Script, before func()) *blank {
	s.SetUp()
	s.Must(s.ShareImage("stock", nil))
	s.Do(s.Admin, `bastionctl image import /mnt/stock.tar --name stock; zstd -q -3 /mnt/stock.tar -o /var/www/html/stock.zst
		chmod 644 /var/www/html/*; nginx; ip route replace 10.20.0.0/22 dev eth1 congctl cubic`)
	for _, n := range s.Nodes {
		n.PowerOn() // firmware is not what is measured
	}
	before()
	s.Do(s.Admin, "sync")
	b := &blank{Script: s, took: map[string]float64{}, bytes: float64(rig.Query[api.ImageDetail](s, "image show stock").Compressed) / 1e6}
	idle := idleTime(s)
	reimage := s.Begin(s.Admin, "bastionctl reimage all --image stock --yes")
	started := time.Now()
	out, status := reimage()
	s.Check(status == 0, "the reimage to succeed: %s", out)
	b.cpu = 100 * (1 - (idleTime(s)-idle)/time.Since(started).Seconds())
	b.sent, b.trunk = b.through(rig.BastionPort), b.through(rig.Trunk)+b.through(rig.TrunkBack)
	var ordered time.Time
	for _, event := range rig.Query[[]api.Event](s, "events --last 10000") {
		switch event.Kind {
		case "ordered":
			ordered = event.Time
		case "fetched":
			b.took[event.Node] = event.Time.Sub(ordered).Seconds()
		}
	}
	b.copyTime = b.bytes * 1e6 / number(s, s.Nodes[0].Root(), "curl -s --max-time 10 -o /dev/null -w '%{speed_download}' http://bastion/stock.zst; true")
	return b
}

const (
	unpack = " | zstd -dqf -o /var/lib/bastion/stock && sync /var/lib/bastion/stock"
	curl   = "curl -sSf http://bastion/stock.zst" + unpack
)

// idleTime is that of an average core.
func idleTime(s rig.Script) float64 {
	return number(s, s.Admin, `awk '/^cpu[0-9]/ {idle += $5 + $6; n++} END {printf "%f", idle / n / 100}' /proc/stat`)
}

// through returns the megabytes that came into a switch at a port.
func (b *blank) through(port string) float64 {
	_, in, err := b.Traffic(b.Ctx, port)
	b.Must(err)
	return float64(in) / 1e6
}

// onNodes times a line that runs on the nodes at once.
func (b *blank) onNodes(nodes []*rig.Node, line string) float64 {
	started := time.Now()
	var running []func() (string, int)
	for _, n := range nodes {
		running = append(running, b.Begin(n.Root(), "set -o pipefail; "+line))
	}
	for _, wait := range running {
		out, status := wait()
		b.Check(status == 0, "%q to succeed: %s", line, out)
	}
	return time.Since(started).Seconds()
}

// udpcast loses packets, and most of its speed, unless it is told the rate.
func (b *blank) udpcast() float64 {
	sender := b.Begin(b.Admin, fmt.Sprintf("udp-sender --nokbd --interface eth1 --full-duplex --max-bitrate %dk --min-receivers %d --file /var/www/html/stock.zst 2>/dev/null",
		b.Megabits*970, len(b.Nodes)))
	defer sender()
	time.Sleep(time.Second)
	return b.onNodes(b.Nodes, "udp-receiver --nokbd --mcast-rdv-address 10.20.0.1 --interface eth0 2>/dev/null"+unpack)
}

func (b *blank) last(except ...string) (seconds float64) {
	for name, took := range b.took {
		if !slices.Contains(except, name) {
			seconds = max(seconds, took)
		}
	}
	return seconds
}

func (b *blank) results(copies float64) []result {
	name := fmt.Sprint(len(b.Nodes), " blank nodes")
	return []result{
		compare(name+", beside one copy", "s", b.last(), b.copyTime, 1/copies),
		compare(name+", sent by the bastion", "MB", b.sent, b.bytes, 1/1.3),
		compare(name+", processors busy", "%", b.cpu, 70, 1),
		compare(name+", beside udpcast", "s", b.last(), b.udpcast(), 1/copies),
	}
}

func benchEight(s rig.Script) []result {
	b := install(s, func() {})
	results := b.results(1.15)
	fmt.Fprintln(os.Stderr, "Waiting for nginx to send 8 copies.")
	return append(results, compare("8 blank nodes, beside nginx", "s", b.last(), b.onNodes(s.Nodes, curl), 2))
}

// benchThirtyTwo leaves out nginx, which would take an hour.
func benchThirtyTwo(s rig.Script) []result { return install(s, func() {}).results(1.3) }

func benchLoss(s rig.Script) []result {
	lossy := s.Nodes[3]
	b := install(s, func() { s.Must(lossy.Lose(s.Ctx)) })
	fmt.Fprintf(os.Stderr, "The node with the loss took %.1f s.\n", b.took[lossy.Name])
	return []result{
		compare("1% loss at one node: the others, beside one copy", "s", b.last(lossy.Name), b.copyTime, 1/1.25),
	}
}

func benchSwitches(s rig.Script) []result {
	b := install(s, func() {})
	name := strings.Join(s.Far, ",") + " on a second switch"
	return []result{
		compare(name+": the link carries", "MB", b.trunk, b.bytes, 0.5),
		compare(name+": time, beside one copy", "s", b.last(), b.copyTime, 0.5),
	}
}
