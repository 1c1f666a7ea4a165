package vm

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"bastionctl/images"
	"bastionctl/test/lab/rig"
)

var (
	sata        = rig.Drive{Serial: "SATA-1", Bus: "sata"}
	stick       = rig.Drive{Serial: "STICK", Bus: "usb"}
	left, right = rig.Drive{Serial: "NVME-L", Bus: "nvme", SectorSize: 4096}, rig.Drive{Serial: "NVME-R", Bus: "nvme", SectorSize: 4096}
)

// TestHardware installs the whole stock image on two machines with a past.
func TestHardware(t *testing.T) {
	s := rig.ForTest(t, rig.Options{VMs: 2, NoNFS: true})
	old, secure := s.Nodes[0], s.Nodes[1]
	old.Card, old.SpareCard, old.PlainROM, old.Drives = "e1000e", true, true, []rig.Drive{sata, stick}
	secure.Drives = []rig.Drive{left, right}
	s.Must(secure.EnableSecureBoot())
	s.SetUp()
	tools, err := s.Variant(s.Ctx, "tools", images.Recipe{Packages: []string{"mdadm", "lvm2", "zfs-fuse"}})
	s.Must(err)
	s.Slim = true
	s.Must(s.ShareTree(s.Ctx, "tools", tools))
	s.Do(s.Admin, "bastionctl image import /mnt/tools.tar --name tools; bastionctl node remove gpu02 --yes")
	t.Run("apart", func(t *testing.T) {
		t.Run("BIOS", lane(s,
			step{"a rescue shell leaves the disk alone", rescueShell},
			step{"a ZFS disk is installed through a port that blocks", blockingPort},
			step{"a running machine is adopted", adoption},
		))
		t.Run("Secure Boot", lane(s,
			step{"a stranger lists its parts", inventory},
			step{"half a RAID is written only when named", halfARAID},
			step{"the disks change places, on a new board", swappedDisks},
		))
	})
}

// watchDisks returns a check that they have not been written since.
func watchDisks(s rig.Script, n *rig.Node, drives ...rig.Drive) (untouched func()) {
	written := func() (times []time.Time) {
		for _, d := range drives {
			info, err := os.Stat(n.File(d))
			s.Must(err)
			times = append(times, info.ModTime())
		}
		return times
	}
	before := written()
	return func() {
		s.Helper()
		s.Check(slices.Equal(written(), before), "%v to be untouched", drives)
	}
}

// onlyOurLayout asks util-linux for every signature that the whole disk has.
func onlyOurLayout(s rig.Script, n *rig.Node, d rig.Drive) {
	found := s.Do(s.Admin, "bastionctl exec "+n.Name+" -- 'wipefs -iO TYPE /dev/$(lsblk -dno NAME,SERIAL | grep "+d.Serial+" | cut -d\" \" -f1) | sort -u | xargs'")
	s.Check(strings.HasSuffix(found, " PMBR gpt\n"), "no old signature on %s", d.Serial)
}

func rescueShell(s rig.Script) {
	n := s.Nodes[0]
	s.Must(n.ReplaceDisk())
	untouched := watchDisks(s, n, sata)
	s.Do(s.Admin, "bastionctl node rescue gpu01 --image tools -- sh -c 'hostname; ip -br address show eth1; tr -cd A-Z0-9- </sys/block/sda/device/vpd_pg80'", "gpu01\n", "10.20.0.11/", sata.Serial)
	s.Do(s.Admin, "echo 'tty; exit' | script -qec 'bastionctl node rescue gpu01' /dev/null", "no disk is mounted", "/dev/pts/0")
	s.Check(s.Node("gpu01").State == "rescue" && rig.Count(s.Events("gpu01"), "loader: loader undionly.kpxe") == 1, "one boot, by the BIOS's loader")
	s.Exits(1, s.Admin, "bastionctl image remove tools --yes", "the rescue system of gpu")
	untouched()
	s.Do(s.Admin, "bastionctl node rescue gpu01 -- 'modprobe fuse; zfs-fuse </dev/null >/dev/null 2>&1; until zpool list; do sleep 1; done; zpool create -f -m none tank /dev/sda && zpool export tank; blkid -p /dev/sda'", "zfs_member")
}

func blockingPort(s rig.Script) {
	n := s.Nodes[0]
	untouched := watchDisks(s, n, stick)
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --image debian --disk "+sata.Serial+" --yes")
	s.Until("the second initramfs", func() bool { return rig.Count(s.Events("gpu01"), "initrd:") == 2 })
	time.Sleep(2 * time.Second) // for what is still on its way
	s.Must(n.Block(true))
	s.Until("init to have its link up", func() bool { return strings.Contains(n.Console(), "not installed") })
	time.Sleep(50 * time.Second)
	s.Must(n.Block(false))
	_, status := reimage()
	s.Check(status == 0 && rig.Count(s.Events("gpu01"), "kernel:") == 2, "the install to end in the same boot")
	s.Do(s.Admin, "bastionctl node logs gpu01", `zfs_member "tank"`)
	onlyOurLayout(s, n, sata)
	untouched()
	s.Do(s.Admin, "bastionctl exec gpu01 -- 'cd /var/lib/bastion/images/*/; iucode_tool -q -l -tr initramfs | grep -m1 sig.0x000606a6; "+
		"[ $(cat initramfs /usr/local/bin/bastionctl | wc -c) -lt $((64 << 20)) ]'", "sig 0x000606a6")
}

func adoption(s rig.Script) {
	s.Must(s.StartPlain(s.Ctx, rig.PlainInsideIP))
	// The machine has demo with the bastion's uid, and a bob who is someone else.
	s.Do(s.Admin, "for user in alice bob; do bastionctl user add $user --key demo.pub; done; bastionctl node add old --mac "+rig.PlainMAC+" --ip "+rig.PlainInsideIP+`
		install -o ops -m 600 /root/.ssh/ops .ssh/id_ed25519; echo 'StrictHostKeyChecking accept-new' >.ssh/config`)
	const there = "runuser -u ops -- ssh -o ConnectTimeout=5 " + rig.PlainInsideIP + " sudo sh -e "
	s.Eventually(s.Admin, there+"<<<true")
	s.Do(s.Admin, there+`<<<"useradd -m -u $(id -u demo) demo; echo thesis >~demo/work; useradd -u 5000 bob; mkdir -p /cluster/data"`)
	const adopt = "SUDO_USER=ops bastionctl node adopt old"
	s.Exits(1, s.Admin, adopt, "nothing was changed", "/cluster is in use")
	const own = there + "<<<'cat /etc/hostname /etc/hosts /etc/fstab /etc/ssh/sshd_config /etc/ssh/*.pub | md5sum; ls /home /etc/ssh/*.d /var/tmp | grep -v systemd; getent passwd demo bob ops'"
	before := s.Do(s.Admin, there+"<<<'rmdir /cluster/data'; "+own)
	s.Do(s.Admin, adopt, "old is ready", "user bob (uid ")
	s.Do(s.Outside, "ssh demo+old@bastion 'cat work; pwd'; ssh alice+old@bastion 'pwd; touch shared'", "thesis\n/home/demo\n/cluster/home/alice\n")
	s.Exits(255, s.Outside, "ssh bob+old@bastion true")
	s.Exits(2, s.Admin, there+"<<<'runuser -u bob ls /cluster/home'", "Permission denied")
	s.Do(s.Admin, "test -e ~alice/shared && bastionctl exec old -- systemctl is-enabled bastion-agent bastion-sshd")
	s.Exits(1, s.Admin, "bastionctl reimage old --image debian --yes", "runs a system of its own")
	s.Do(s.Outside, "ssh alice+old@bastion tmux new -d sleep 1h")
	s.Do(s.Admin, "bastionctl user disable alice; bastionctl exec old -- '! pgrep -x sleep'")
	// It has no network boot, so this only restarts it.
	s.Exits(1, s.Admin, "bastionctl node rescue old --image tools --yes", "is no longer in rescue")
	s.Await("ready", "old")
	s.Do(s.Outside, "ssh demo+old@bastion cat work", "thesis")
	s.Check(s.Do(s.Admin, own) == before, "the machine's own set-up, and the way in, to be as they were")
}

func inventory(s rig.Script) {
	n := s.Nodes[1]
	n.PowerOn()
	s.Eventually(s.Admin, "bastionctl node discover | grep '"+n.MAC+" *UEFI'")
	n.Unplug()
	n.Plug()
	untouched := watchDisks(s, n, left, right)
	s.Do(s.Admin, "bastionctl node discover --inventory --image tools --yes", "system   QEMU", "memory   1.", n.MAC+" (virtio_net)", `serial "NVME-L", 13 GB, blank`, "NVME-R")
	s.Until("it to switch off", func() bool { return !n.On() })
	untouched()
	s.Do(s.Admin, "bastionctl node discover --name gpu02 --yes")
}

func halfARAID(s rig.Script) {
	n := s.Nodes[1]
	s.Do(s.Admin, `bastionctl node rescue gpu02 --image tools -- 'modprobe -a raid1 dm-mod
		mdadm --create /dev/md0 --run --assume-clean --level 1 --metadata 1.0 --raid-devices 2 /dev/nvme?n1 && vgcreate old /dev/md0 && mdadm --stop /dev/md0'`)
	both, other := watchDisks(s, n, left, right), watchDisks(s, n, left)
	s.Exits(1, s.Admin, "bastionctl reimage gpu02 --image debian --yes", "several disks", "reimage gpu02 --disk SERIAL", `"NVME-R", 13 GB, holds data: linux_raid_member`)
	s.Do(s.Admin, "timeout -s INT 1 bastionctl node rescue gpu02 --image tools; true", "the rescue stands")
	s.Until("the init that waits to restart", func() bool { return rig.Count(s.Events("gpu02"), "offer:") == 3 })
	s.Do(s.Admin, "bastionctl node rescue gpu02 --end")
	both()
	s.Do(s.Admin, "bastionctl reimage gpu02 --image debian --disk "+right.Serial+" --yes && bastionctl node logs gpu02", "loader shimx64.efi sent", "part of a RAID or pool")
	s.Do(s.Admin, "bastionctl exec gpu02 -- 'dmesg | grep Secure; ls /var/lib/bastion/efi/EFI/BOOT'", "Secure boot enabled")
	onlyOurLayout(s, n, right)
	other()
}

func swappedDisks(s rig.Script) {
	n := s.Nodes[1]
	untouched := watchDisks(s, n, left)
	n.Unplug()
	n.MAC, n.Drives = "52:54:00:00:77:77", []rig.Drive{right, left}
	n.SetNetboot(false)
	s.Await("down", "gpu02")
	n.Plug()
	s.Do(s.Admin, "bastionctl node replace gpu02 --mac "+n.MAC)
	s.Await("ready", "gpu02")
	s.Do(s.Outside, "ssh demo+gpu02@bastion 'cat /proc/cmdline; lsblk -sno SERIAL,LOG-SEC $(findmnt -vno SOURCE /scratch)'", "bastion.from=disk", right.Serial, "4096")
	untouched()
}
