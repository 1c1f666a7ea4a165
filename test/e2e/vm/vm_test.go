// Package vm tests on real firmware, kernels, disks, systemd and NFS. The steps
// of a test share one cluster, so each leaves both nodes ready for the next.
package vm

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"bastionctl/test/lab/demo"
	"bastionctl/test/lab/rig"
)

type step struct {
	name string
	run  func(rig.Script)
}

// play stops at the first step that fails.
func play(t *testing.T, s rig.Script, steps ...step) {
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { step.run(s.In(t)) }) {
			return
		}
	}
}

// lane plays steps beside those of other lanes.
func lane(s rig.Script, steps ...step) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		play(t, s, steps...)
	}
}

func TestCluster(t *testing.T) {
	play(t, rig.ForTest(t, rig.Options{VMs: 2, Slim: true}), []step{
		{"the main job", demo.Run},
		{"root on a node is not root on the bastion", rootIsSquashed},
		{"nodes differ in identity", identities},
		{"logins under systemd", logins},
		{"Podman works with a home on NFS", podman},
		{"a runaway job spares sshd and the agent", runaway},
		{"an upgrade drops no session", upgrade},
		{"a node starts from disk with the daemon away", daemonAway},
		{"init changes kernel by kexec", orderWhileOff},
		{"an image that cannot start is given up", brokenImage},
		{"an image is built from another", buildFrom},
		{"a disk with data is written only when named", usedDisk},
		{"the bastion survives a power cut", bastionPowerCut},
		{"uninstall gives sshd its port back", uninstall},
		{"a spare port first, and a socket-activated sshd", socketActivation},
	}...)
}

func rootIsSquashed(s rig.Script) {
	s.Do(s.Admin, "exportfs -v", "10.20.0.11(sync,", ",secure,root_squash", "10.20.0.12(")
	s.Do(s.Admin, "! exportfs -v | grep no_subtree_check")
	s.Exits(1, s.Outside, "ssh ops+gpu01@bastion sudo touch /home/new", "Permission denied")
	s.Exits(1, s.Outside, "ssh ops+gpu01@bastion sudo cat /home/demo/note", "Permission denied")
	// The pseudo-root shows the way to the share and nothing else.
	out := s.Do(s.Outside, "ssh ops+gpu01@bastion 'sudo mount bastion:/ /mnt && ls /mnt; sudo umount /mnt'")
	s.Check(out == "srv\n", "only the way to the share to show")
	// Version 3, since version 4 would share the connection that /home has.
	const mount, mountFailed = "mount bastion:/srv/bastion/home /mnt -o vers=3,tcp,nolock,retry=0", 32
	asRoot := func(script string) string { return "ssh ops+gpu02@bastion sudo sh -e <<<'" + script + "'" }
	s.Do(s.Outside, asRoot(mount+"; umount /mnt"))
	s.Exits(mountFailed, s.Outside, asRoot(mount+",noresvport"), "access denied")
	s.Exits(mountFailed, s.Outside, asRoot(`trap "ip address del 10.20.0.99/22 dev eth0" EXIT
		ip address add 10.20.0.99/22 dev eth0; ip route add 10.20.0.1 dev eth0 src 10.20.0.99; `+mount), "access denied")
	s.Do(s.Admin, "ps -o user:20= -p $(systemctl show --value -p MainPID bastion-ssh)", "bastion-proxy")
	s.Exits(255, s.Outside, "ssh -p 2222 demo@bastion true", "Permission denied")
}

func identities(s rig.Script) {
	lines := strings.Fields(s.Do(s.Outside, "for n in gpu01 gpu02; do ssh demo+$n@bastion 'cat /etc/machine-id; ssh-keyscan -t ed25519 localhost 2>&- | cut -d\" \" -f3'; done"))
	s.Check(len(lines) == 4 && lines[0] != lines[2] && lines[1] != lines[3], "two machine ids and two host keys")
	s.Do(s.Outside, "ssh demo+gpu01@bastion 'ping -c1 gpu02 && systemctl is-system-running --wait'")
}

func podman(s rig.Script) {
	s.Do(s.Outside, `ssh demo+gpu02@bastion 'tar -ch /bin/id $(ldd /bin/id | grep -o "/[^ ]*") | podman import - box && podman run --rm --user 7 box /bin/id'`, "uid=7")
}

func daemonAway(s rig.Script) {
	n := s.Nodes[0]
	s.Do(s.Outside, "ssh ops+gpu01@bastion 'for size in 1G 16M 64K 4K; do while sudo fallocate -l $size /scratch/$((i++)); do :; done; done; sync'", "No space left")
	session := s.Begin(s.Outside, "ssh demo+gpu02@bastion 'touch open; until [ -e /home/demo/away ]; do sleep 1; done; curl -sS "+rig.OutsideIP+"'")
	s.Eventually(s.Admin, "test -e ~demo/open")
	s.Do(s.Admin, "systemctl stop bastion; touch ~demo/away")
	out, status := session()
	s.Check(status == 0 && strings.Contains(out, "hello"), "the session, NFS and NAT to work without the daemon")

	// The network is still first in its boot order, and a user has filled its disk.
	n.Unplug()
	n.Plug()
	n.PowerOn()
	s.Eventually(s.Admin, "nc -zw2 10.20.0.11 22")
	s.Do(s.Admin, "systemctl start bastion")
	s.Await("ready", "gpu01", "gpu02")
	s.Do(s.Outside, "ssh demo+gpu01@bastion cat /proc/cmdline /etc/image-version note", "bastion.from=disk", "v2\nwritten on gpu01")
	s.Do(s.Outside, "ssh ops+gpu01@bastion 'sudo rm /scratch/*'")
}

// gpu02 starts debian's kernel from its disk, and v2 has another.
func orderWhileOff(s rig.Script) {
	s.Nodes[1].Unplug()
	s.Exits(1, s.Admin, "bastionctl reimage gpu02 --image v2 --wipe --yes --timeout 1s", "the order stands")
	s.Do(s.Admin, "systemctl kill --signal KILL bastion")
	s.Nodes[1].Plug()
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu02 *ready *v2'")
	s.Do(s.Outside, "ssh demo+gpu02@bastion cat /proc/cmdline /etc/image-version", "bastion.from=kexec", "v2")
}

func brokenImage(s rig.Script) {
	s.Do(s.Outside, "ssh ops+gpu01@bastion sudo touch /etc/mine")
	s.Must(s.ShareImage("broken", map[string][]byte{"usr/lib/systemd/systemd": []byte("#!/bin/sh\nexit 1\n")}))
	s.Do(s.Admin, "bastionctl image import /mnt/broken.tar --name broken")
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image broken --yes", "went back to v2")
	s.Await("ready", "gpu01")
	s.Do(s.Outside, "ssh demo+gpu01@bastion ls /etc/mine /etc/image-version")
	s.Check(strings.Count(s.Nodes[0].Console(), "] Kernel panic") == 2, "a panic after kexec, and one after the firmware")
}

func buildFrom(s rig.Script) {
	s.Do(s.Admin, `mkdir small; tar -C small -xf /mnt/tiny.tar; cd small; chmod 4711 sbin/mount.nfs; ln -s /etc/hostname etc/motd
		for program in sh cat rm mkdir chmod mknod ln; do cp --parents /bin/$program $(ldd /bin/$program | grep -o '/[^ ]*') .; done
		bastionctl image import . --name small`)
	s.Do(s.Admin, `install -m 600 demo.pub secret; cat >more.toml <<'END'
commands = ["cat /etc/motd >/etc/copy 2>/dev/null"]
files."/etc/motd".text = "welcome"
files."/opt/lab/secret".from = "secret"
END
bastionctl image build --from small --recipe more.toml --output more.tar; tar -tvf more.tar; tar -xOf more.tar ./etc/copy; cat /etc/hostname`,
		"-rws--x--x", "-rw------- ", "./opt/lab/secret", "welcomebastion\n")
	s.Exits(1, s.Admin, "bastionctl image build --from large --recipe more.toml --name more", `no image is named "large"`)
}

func usedDisk(s rig.Script) {
	n := s.Nodes[0]
	n.Unplug()
	s.Must(n.ReplaceDisk())
	disk, err := os.OpenFile(n.Disk(), os.O_RDWR, 0)
	s.Must(err)
	defer disk.Close()
	thesis := []byte("the only copy")
	_, err = disk.WriteAt(thesis, 4096)
	s.Must(err)
	before, err := disk.Stat()
	s.Must(err)
	n.Plug()

	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image debian --new-key --yes", "holds data", n.Serial())
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image debian --disk other --yes", "0 disks have")
	after, err := disk.Stat()
	s.Must(err)
	start, err := io.ReadAll(io.NewSectionReader(disk, 0, 8192))
	s.Must(err)
	s.Check(after.ModTime().Equal(before.ModTime()) && bytes.Contains(start, thesis), "the disk to be untouched")

	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --image debian --disk "+n.Serial()+" --yes")
	s.Eventually(s.Admin, "bastionctl status | grep -E 'gpu01 *installing.* [1-9][0-9]%'")
	s.Do(s.Admin, "systemctl kill --signal KILL bastion")
	_, status := reimage()
	s.Check(status == 0, "the install to go on after the daemon was killed")
	s.Do(s.Outside, "ssh demo+gpu01@bastion cat note", "written on gpu01")
}

// gpu02 has reported that Secure Boot is off, so its firmware now gets iPXE.
func bastionPowerCut(s rig.Script) {
	s.Nodes[1].Unplug()
	s.Nodes[1].SetNetboot(true)
	s.Nodes[1].Plug()
	s.Must(s.BootBastion(s.Ctx, 2222))
	s.Eventually(s.Admin, "bastionctl status | grep '2 of 2 nodes ready'")
	s.Do(s.Admin, "bastionctl node logs gpu02", "loader snponly.efi sent")
	s.Do(s.Outside, "ssh demo@bastion 'cat note; curl -sS "+rig.OutsideIP+"'", "written on gpu01", "hello")
	s.Exits(1, s.Outside, "nc -zw2 bastion 2049")
	s.Do(s.Admin, "systemctl stop nfs-server; bastionctl status; systemctl start nfs-server", "problem: the NFS server is not running")
}

func uninstall(s rig.Script) {
	s.Exits(1, s.Admin, "SSH_CONNECTION='a 1 b 22' bastionctl confirm", "not a login on port 2222")
	session := s.Begin(s.Outside, "ssh demo@bastion 'touch doomed; sleep 1h'")
	s.Eventually(s.Admin, "test -e ~demo/doomed")
	s.Do(s.Admin, "systemctl restart bastion-ssh; bastionctl uninstall --yes")
	_, status := session()
	s.Check(status == 255, "the session to be ended")
	s.Eventually(s.Outside, "ssh ops@bastion true")
	s.Exits(255, s.Outside, "ssh demo@bastion true", "Permission denied")
	s.Check(s.Do(s.Admin, "nft list tables; exportfs; ls /etc/systemd/system | grep bastion; cat ~demo/note") == "written on gpu01\n", "nothing to be left but the data")

	// An sshd that will not let go of port 22 is left as it is.
	s.Do(s.Admin, "echo 'Port 22' >>/etc/ssh/sshd_config; bastionctl install")
	s.Do(s.Admin, "bastionctl status", "problem: users cannot log in while sshd has port 22")
	s.Exits(1, s.Outside, "ssh -p 2222 ops@bastion sudo bastionctl confirm", "take the port out")
	s.Do(s.Outside, "ssh ops@bastion sudo sed -i '/^Port.22$/d' /etc/ssh/sshd_config && ssh -p 2222 ops@bastion sudo bastionctl confirm")
	s.Do(s.Admin, "sed -i 's/^admin_port.*/admin_port = 2200/' /etc/bastion/bastion.toml; bastionctl install")
	s.Do(s.Outside, "ssh -o HostKeyAlias=bastion -p 2200 ops@bastion sudo bastionctl confirm")
	s.Exits(1, s.Outside, "nc -zw2 bastion 2222")
	s.Await("ready", "gpu01", "gpu02")
	s.Do(s.Outside, "ssh demo@bastion cat note", "written on gpu01")
}
