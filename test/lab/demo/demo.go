// Package demo is the main job, shown and checked step by step on two VMs.
package demo

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"bastionctl/test/lab/rig"
)

// Run takes a new lab with two VM nodes through the main job.
func Run(s rig.Script) {
	started := time.Now()
	for i, step := range []struct {
		title string
		run   func(rig.Script)
	}{
		{"Set up the bastion", setUp},
		{"Turn two blank servers, one BIOS and one UEFI, into nodes", install},
		{"Log in", logIn},
		{"Nodes reach the outside, which reaches only SSH", firewall},
		{"Give a running node a new image", update},
		{"Cut the power", powerCut},
		{"Read the story", story},
	} {
		fmt.Fprintf(s.Out, "\n=== %d. %s (at %s)\n\n", i+1, step.title, time.Since(started).Round(time.Second))
		step.run(s)
	}
	fmt.Fprintf(s.Out, "\nAll of that held, in %s.\n", time.Since(started).Round(time.Second))
}

func note(s rig.Script, text string) { fmt.Fprintf(s.Out, "(%s)\n", text) }

// status shows the status, and checks each node's state and image.
func status(s rig.Script, want ...string) {
	s.Helper()
	shown := strings.Join(strings.Fields(s.Do(s.Admin, "bastionctl status")), " ")
	for _, row := range want {
		s.Check(strings.Contains(shown, row), "status to show %q", row)
	}
	s.Check(!strings.Contains(shown, "problem:"), "no problem in status")
	s.Check(strings.Count(shown, "warning:") == strings.Count(shown, "does not support Wake-on-LAN"), "no warning but that QEMU's cards cannot be armed")
}

func setUp(s rig.Script) {
	note(s, "/mnt/debian.tar is from `bastionctl image build --output debian.tar`, run once outside the VM, less manuals and drivers that no VM needs")
	s.SetUp()
	s.Do(s.Outside, "ssh -p 2222 ops@bastion hostname", "bastion")
	s.Exits(255, s.Outside, "ssh demo@bastion true", "no node is ready")
	status(s, "gpu01 new", "gpu02 new")
	s.Check(s.Nodes[0].Starts()+s.Nodes[1].Starts() == 0, "the nodes to stay off until they are given an order")
}

func install(s rig.Script) {
	s.Do(s.Admin, "bastionctl reimage gpu[01-02] --yes", "gpu01  installing", "gpu02  installing")
	status(s, "gpu01 ready debian", "gpu02 ready debian")
	for _, n := range s.Nodes {
		events := s.Events(n.Name)
		s.Check(n.Starts() == 1 && rig.Count(events, "kernel:") == 1 && rig.Count(events, "booted:") == 1, "%s to pass through its firmware once: %q", n.Name, events)
	}
}

func logIn(s rig.Script) {
	s.Do(s.Outside, "ssh demo@bastion 'echo $USER on $HOSTNAME'", "demo on gpu0")
	s.Do(s.Outside, "echo 'tty; exit' | ssh -tt demo@bastion", "/dev/pts/")
	s.Exits(7, s.Outside, "ssh demo@bastion 'exit 7'")
	s.Do(s.Outside, "ssh demo+gpu01@bastion 'echo written on $HOSTNAME > note; ls /sys/firmware'")
	s.Do(s.Outside, "ssh demo+gpu02@bastion 'cat note; df --output=source,fstype ~; ls -d /sys/firmware/efi'", "written on gpu01", "nfs4")
	s.Do(s.Outside, "head -c 2M /dev/urandom > data; scp data demo@bastion: && scp demo+gpu02@bastion:data copy && cmp data copy")
	note(s, "from node to node, with no set-up")
	s.Do(s.Outside, "ssh demo+gpu01@bastion ssh gpu02 hostname", "gpu02")
	s.Do(s.Admin, "bastionctl exec all -- uname -r", "gpu[01-02]: ok")
}

func firewall(s rig.Script) {
	s.Do(s.Outside, "ssh demo@bastion curl -sS http://"+rig.OutsideIP, "hello, "+rig.BastionWAN)
	listening := strings.Fields(s.Quiet().Do(s.Admin, `ss -Hltn | awk '{sub(/.*:/, "", $4); print $4}' | sort -nu`))
	s.Check(slices.Contains(listening, "2049"), "NFS among the bastion's ports %v", listening)
	scan := func(host string, ports ...string) string {
		return strings.TrimSpace(s.Do(s.Outside, fmt.Sprintf(`for port in %s; do nc -zw3 %s $port 2>&- && echo $port & done | sort -n | xargs echo open:`, strings.Join(ports, " "), host)))
	}
	s.Check(scan("bastion", listening...) == "open: 22 2222", "only the SSH ports to be open")
	note(s, "the laptop has a route to the cluster's network, through the bastion")
	s.Check(scan(rig.BastionLAN, listening...) == "open:", "the bastion's inner address to be out of reach")
	s.Check(scan(s.Node("gpu01").IP.String(), "22") == "open:", "the nodes to be out of reach")
	const timedOut = 124
	s.Exits(timedOut, s.Outside, "timeout 3 atftp --get --remote-file snponly.efi "+rig.BastionLAN)
	s.Exits(timedOut, s.Outside, "timeout 3 atftp --get --remote-file snponly.efi bastion")
	note(s, "even with a node's MAC, it gets no DHCP")
	s.Must(s.PlugOutside("spoof", s.Nodes[0].MAC))
	s.Exits(timedOut, s.Outside, "timeout 5 dhclient -d -sf /bin/true spoof")
}

func update(s rig.Script) {
	kernel, content, err := s.StockKernel()
	s.Must(err)
	note(s, "v2 is the same with one more file, and a kernel file that differs")
	s.Must(s.ShareImage("v2", map[string][]byte{"etc/image-version": []byte("v2\n"), kernel: append(content, make([]byte, 8)...)}))
	s.Do(s.Admin, "bastionctl image import /mnt/v2.tar --name v2")
	note(s, "admins have sudo on nodes")
	s.Do(s.Admin, "bastionctl user add ops --key .ssh/authorized_keys")
	s.Do(s.Outside, "ssh ops+gpu01@bastion sudo touch /etc/stray /scratch/kept")
	note(s, "a user stays where their work is")
	s.Eventually(s.Admin, "! bastionctl status | grep 'gpu02.*demo'")
	s.Do(s.Outside, "ssh demo+gpu01@bastion 'tmux new -d sleep 1h; hostname'; ssh demo@bastion hostname", "gpu01\ngpu01")

	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --image v2 --yes")
	s.Eventually(s.Admin, "bastionctl events | grep 'gpu01 *draining'")
	s.Do(s.Outside, "ssh demo@bastion hostname", "so you are on gpu02")
	s.Exits(255, s.Outside, "ssh demo+gpu01@bastion true", "gpu01 takes no logins now")
	status(s, "gpu02 ready debian", "1 of 2 nodes ready")
	_, exit := reimage()
	s.Check(exit == 0, "the reimage to succeed")

	status(s, "gpu01 ready v2", "gpu02 ready debian")
	note(s, "the laptop has had one host key for the bastion since before the install, and refuses any other")
	out := s.Do(s.Outside, "ssh demo+gpu01@bastion 'cat /etc/image-version note; ls /scratch; test ! -e /etc/stray'")
	s.Check(out == "v2\nwritten on gpu01\nkept\n", "the new image, the old home and /scratch, and no warning")
	s.Check(rig.Count(s.Events("gpu01"), "kernel:") == 1, "no pass through firmware")
}

func powerCut(s rig.Script) {
	var before []int64
	for _, n := range s.Nodes {
		n.Unplug()
		received, err := n.Received(s.Ctx)
		s.Must(err)
		before = append(before, received)
	}
	note(s, "both nodes have lost power")
	s.Await("down", "gpu01", "gpu02")
	status(s, "gpu01 down v2", "gpu02 down debian")
	note(s, "power is back; gpu02 now has network boot off; nobody types anything")
	s.Nodes[1].SetNetboot(false)
	for _, n := range s.Nodes {
		n.Plug()
	}
	s.Await("ready", "gpu01", "gpu02")
	status(s, "gpu01 ready v2", "gpu02 ready debian")
	// The image is over 150 MB. A kernel and an initramfs are under 50.
	for i, limit := range []int64{50e6, 1e6} {
		received, err := s.Nodes[i].Received(s.Ctx)
		s.Must(err)
		note(s, fmt.Sprintf("the switch sent %s %.1f MB", s.Nodes[i].Name, float64(received-before[i])/1e6))
		s.Check(received-before[i] < limit, "%s not to fetch its image again", s.Nodes[i].Name)
	}
	s.Do(s.Outside, "ssh demo+gpu02@bastion cat note", "written on gpu01")
}

func story(s rig.Script) {
	s.Do(s.Admin, "bastionctl events")
	for node, story := range map[string][]string{
		"gpu01": {
			"added", "ordered", "waking", "offer", "kernel", "enrolled", "booted: from network", "fetched", "reimaged", "ready",
			"ordered", "fetched", "draining", "booted: from kexec", "reimaged", "ready", "down", "waking", "booted: from network", "ready",
		},
		"gpu02": {
			"added", "ordered", "waking", "offer", "loader", "kernel", "enrolled", "booted: from network", "fetched", "reimaged", "ready",
			"down", "waking", "booted: from disk", "ready",
		},
	} {
		for _, event := range s.Events(node) {
			if len(story) > 0 && strings.HasPrefix(event, story[0]) {
				story = story[1:]
			}
		}
		s.Check(len(story) == 0, "the events of %s to go on with %q", node, story)
	}
}
