package light

import (
	"fmt"
	"strings"
	"testing"

	"bastionctl/internal/api"
	"bastionctl/test/lab/rig"
)

func newRack(t *testing.T, nodes, megabits int) rig.Script {
	t.Parallel()
	s := rig.ForTest(t, rig.Options{Light: nodes, Megabits: megabits})
	s.BringUp()
	addLargeImage(s)
	return s
}

// giveGPU lasts until the node restarts, as a driver does that the next image lacks.
func giveGPU(s rig.Script, n *rig.Node, usedMiB int) {
	s.Do(n.Root(), fmt.Sprintf(`cd /usr/local/bin; printf '#!/bin/sh\necho "0, GPU-1, L4, 0:1, 550, 23034, %d, 0, 40, 16, 0, Disabled, 0"\n' >new
		chmod +x new; mv new nvidia-smi`, usedMiB))
	s.Eventually(s.Admin, "bastionctl status | grep '"+n.Name+".* [01]/1'")
}

func TestTheBastionSendsOneCopyThoughAPeerDiesAndAnotherStalls(t *testing.T) {
	s := newRack(t, 5, 30)
	reimage := s.Begin(s.Admin, "bastionctl reimage all --image large --yes")
	s.Eventually(s.Admin, midFetch)
	s.Nodes[2].Unplug()
	s.Do(s.Nodes[3].Root(), "pkill -STOP -f 'bastionctl agent$'")
	s.Eventually(s.Admin, "bastionctl status | grep -c 'ready *large' | grep 3")
	_, sent, err := s.Traffic(s.Ctx, rig.BastionPort)
	s.Must(err)
	s.Check(sent < 2*31e6, "three nodes to take less than two copies, not %d bytes", sent)
	s.Nodes[2].Plug()
	s.Do(s.Nodes[3].Root(), "pkill -CONT -f 'bastionctl agent$'")
	out, status := reimage()
	s.Check(status == 0, "the other two to catch up: %s", out)
	s.Exits(22, s.Nodes[0].Root(), "curl -ksSf -X POST https://gpu02:444/images/0")
}

func TestAFetchInTheBackgroundKeepsToItsRateAndCanBeCancelled(t *testing.T) {
	s := newRack(t, 2, 0)
	s.Must(s.KillDaemon())
	s.Do(s.Admin, `printf '[reimage]\nbackground_mbit = 1\n' >>/etc/bastion/bastion.toml`)
	s.Must(s.Serve(s.Ctx))
	s.Await("ready", "gpu01", "gpu02")
	s.Exits(1, s.Admin, "bastionctl reimage all --image large --yes --timeout 3s", "the order stands")
	s.Do(s.Admin, "bastionctl status | grep -E 'gpu01 *updating.*large, 1?[0-9]%'")
	s.Exits(1, s.Admin, "bastionctl image remove large --yes", "ordered for gpu[01-02]")
	s.Do(s.Admin, "bastionctl rollout cancel", "Cancelled the reimage of gpu[01-02]")
	s.Exits(1, s.Admin, "bastionctl rollout watch", "gpu[01-02]: reimage with large was cancelled (its image is tiny)")
	s.Eventually(s.Nodes[0].Root(), "test $(ls /var/lib/bastion/images | wc -l) = 1")
	s.Do(s.Admin, "bastionctl image remove large --yes; bastionctl status", "freed 31 MB", "2 of 2 nodes ready")
	s.Do(s.Admin, "! bastionctl status | grep problem")
	s.Do(s.Admin, "bastionctl reimage gpu01 --yes")
}

func TestARolloutStopsWhenANodeLosesAGPU(t *testing.T) {
	s := newRack(t, 3, 0)
	giveGPU(s, s.Nodes[1], 1)
	// Work on the other two makes gpu01 the canary, and gpu02 the next.
	s.Do(s.Outside, "for n in gpu02 gpu03; do ssh demo+$n@bastion tmux new -d sleep 1h; done")
	s.Exits(1, s.Admin, "bastionctl reimage all --image large --rolling --when-idle --trial 15s --yes --timeout 1s", "the order stands")
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu01 *ready *large'")
	s.Do(s.Nodes[1].Root(), "pkill -u demo")
	s.Exits(1, s.Admin, "bastionctl rollout watch", "0 of its 1 GPUs work", "went back to tiny", "gpu03: reimage with large was stopped, since gpu02 failed")
	s.Do(s.Admin, "bastionctl node logs gpu02", "Its last reimage with large failed: it was not ready within 15s: 0 of its 1 GPUs work")
	s.Do(s.Nodes[2].Root(), "pgrep -u demo sleep")

	s.Await("ready", "gpu02")
	giveGPU(s, s.Nodes[1], 1)
	s.Do(s.Admin, "bastionctl reimage gpu02 --image large --fewer-gpus --yes")
}

func TestBlankNodesTakeTurnsToo(t *testing.T) {
	s := newLab(t)
	s.SetUp()
	s.Do(s.Admin, "bastionctl reimage all --rolling --yes", "2 of 2 nodes ready")
	s.Do(s.Admin, "bastionctl rollout watch", "2 of 2 nodes ready")
	s.Exits(1, s.Admin, "bastionctl rollout cancel", "no open reimage")
}

func TestWhenIdleWaitsForATunnelAProcessAndGPUMemory(t *testing.T) {
	s := newCluster(t)
	n := s.Nodes[0]
	giveGPU(s, n, 9000)
	s.Do(s.Outside, "ssh demo+gpu01@bastion tmux new -d sleep 1h; ssh -fNM -S /run/tunnel demo+gpu01@bastion -R 9000:localhost:1 >/dev/null 2>&1")
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --when-idle --fewer-gpus --yes")
	waitsFor := func(reasons string) {
		s.Eventually(s.Admin, "bastionctl status | grep 'gpu01 *updating.*waits until idle: "+reasons+"$'")
	}
	waitsFor("demo is logged in, GPU memory is in use")
	s.Do(s.Outside, "ssh -S /run/tunnel -O exit bastion")
	waitsFor("demo has processes, GPU memory is in use")
	s.Do(n.Root(), "pkill -u demo")
	waitsFor("GPU memory is in use")
	s.Check(n.Starts() == 1, "no restart yet")
	giveGPU(s, n, 1)
	_, status := reimage()
	s.Check(status == 0 && n.Starts() == 2, "one restart")
}

func TestGoingBackMovesNoDataUnlessTheDiskHasDamagedSome(t *testing.T) {
	s := newRack(t, 1, 0)
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image previous --yes", "has run no other image")
	s.Do(s.Admin, "for image in large previous; do bastionctl reimage gpu01 --image $image --yes; done")
	s.Exits(1, s.Admin, "bastionctl image remove large --yes", "the previous image of gpu01")
	const back = "bastionctl reimage gpu01 --image previous --yes >/dev/null; bastionctl events | grep fetched | tail -1"
	s.Do(s.Admin, back, "large, with 0.0 MB")
	s.Do(s.Admin, back, "tiny, with 0.0 MB")
	s.Do(s.Nodes[0].Root(), "dd if=/dev/zero of=$(find /var/lib/bastion/images -size +20M) bs=1k seek=9000 count=1 conv=notrunc")
	s.Do(s.Admin, back, "large, with 1.0 MB")
}

func TestAFullDiskOnANodeFailsTheOrderUnlessItIsWiped(t *testing.T) {
	s := newRack(t, 1, 0)
	// Until it restarts, the node has its images and /scratch on one small disk.
	s.Do(s.Nodes[0].Root(), `cd /var/lib/bastion; mkdir -p /small scratch; mount -t tmpfs -o size=40m tmpfs /small; cp -a images scratch /small
		for dir in images scratch; do mount --bind /small/$dir $dir; done; head -c 30M /dev/zero >scratch/data`)
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image large --yes", "no space left", "--wipe", "its image is tiny")
	s.Do(s.Nodes[0].Root(), "test -s /small/scratch/data; echo '#!/bin/sh' >/usr/bin/systemctl")
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image large --wipe --yes --timeout 1s")
	s.Eventually(s.Admin, "bastionctl events | grep 'fetched *large'")
	s.Do(s.Nodes[0].Root(), "test ! -e /small/scratch/data")
}

func TestAFullDiskOnTheBastionLosesNothing(t *testing.T) {
	s := newLab(t)
	s.Do(s.Admin, "mkdir -p /var/lib/bastion; mount -t tmpfs -o size=20m,mode=700 tmpfs /var/lib/bastion")
	s.BringUp()
	s.Exits(1, s.Admin, "mkdir root; tar -C root -xf /mnt/tiny.tar; head -c 30M /dev/urandom >root/big; bastionctl image import root --name large", "no space left")
	s.Do(s.Admin, "test $(du -sm /var/lib/bastion | cut -f1) -lt 3; ! bastionctl image list | grep large")
	s.Do(s.Admin, "truncate -s 2M root/big; bastionctl image import root --name spare")
	s.Do(s.Outside, "ssh demo+gpu01@bastion tmux new -d sleep 1h")
	reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --when-idle --yes")
	s.Eventually(s.Admin, "bastionctl status | grep 'waits until idle'")

	// The store has pages to spare, so they too must go before it feels the lack.
	s.Do(s.Admin, "cat /dev/zero >/var/lib/bastion/filler; for i in $(seq 2000); do bastionctl node drain gpu02 --reason $(printf %0200d $i) >/dev/null || break; done")
	s.Do(s.Admin, "bastionctl status", "has room")
	s.Do(s.Outside, "ssh demo+gpu01@bastion pkill -u demo; true")
	s.Do(s.Admin, "bastionctl image remove spare --yes && ! bastionctl image list | grep spare")
	out, status := reimage()
	s.Check(status == 0, "the reimage to finish: %s", out)
}

func TestAPowerCutAtEachStageOfTheSwitchLeavesAWholeImage(t *testing.T) {
	s := newRack(t, 1, 0)
	n := s.Nodes[0]
	cut := func(flags, at string) (string, int) {
		reimage := s.Begin(s.Admin, "bastionctl reimage gpu01 --yes "+flags)
		s.Eventually(s.Admin, "bastionctl status | grep '"+at+"'")
		n.Unplug()
		n.Plug()
		n.PowerOn()
		defer s.Await("ready", "gpu01")
		return reimage()
	}
	s.Do(s.Outside, "ssh demo@bastion tmux new -d sleep 1h")
	_, status := cut("--image large --when-idle", "waits until idle")
	s.Check(status == 0 && s.Node("gpu01").Image == "large", "a cut after the fetch to end on the new image")

	s.Do(n.Root(), "echo '#!/bin/sh' >/usr/bin/systemctl") // a shutdown that takes its time
	_, status = cut("--image tiny", "draining")
	s.Check(status == 0 && s.Node("gpu01").Image == "tiny", "a cut in the shutdown to end on the new image")

	giveGPU(s, n, 1)
	out, status := cut("--image large", "0 of its 1 GPUs")
	s.Check(status == 1 && strings.Contains(out, "went back to tiny") && s.Node("gpu01").Image == "tiny", "a cut in the trial to end on the old image: %s", out)
}

func TestACaptureHoldsTheAdminsChangesAndNothingOfOurs(t *testing.T) {
	s := newCluster(t)
	s.Do(s.Nodes[0].Root(), `cd /; rm -r boot/* usr/lib/modules usr/share usr/lib/python3* usr/bin/podman; tar -xf /mnt/tiny.tar --keep-directory-symlink --wildcards 'boot/*' 'lib/modules/*'
		echo tuned >etc/tuned; useradd -r helper; echo secret >tmp/secret; mkdir -p var/lib/bastion/scratch; echo secret >var/lib/bastion/scratch/x`)
	s.Do(s.Admin, "bastionctl image capture gpu01 --name tuned; bastionctl image diff tiny tuned --all; bastionctl image show tuned", "+ /etc/tuned", "openssh-server", "Use       none")
	s.Exits(1, s.Admin, "bastionctl image capture gpu01 --name tuned", "already named")
	s.Exits(1, s.Admin, "bastionctl image capture all --name both", "give one")
	s.Do(s.Admin, "bastionctl reimage gpu02 --image tuned --yes")
	image := s.Nodes[1].Disk() + "/images/" + rig.Query[api.ImageDetail](s, "image show tuned").ID + "/root.erofs"
	s.Do(s.Host(), "cd "+s.Dir+"; mkdir seen; mount -o loop,ro "+image+` seen; cd seen; trap 'umount -l .' EXIT; set -e; grep helper etc/passwd
		! { find . ! -type d -iname '*bastion*' -o -name secret -o -name 'ssh_host_*' -o -name machine-id; grep -rlwE 'demo|gpu0.|bastion.*' etc var/log root; } | grep .`)
}

func TestKernelArgumentsComeFromTheImageTheTagAndTheNode(t *testing.T) {
	s := newCluster(t)
	s.Must(s.KillDaemon())
	s.Do(s.Admin, `printf '[[kernel]]\nnodes = "%s"\nargs = "%s"\n' @a100 iommu=pt gpu02 pci=realloc gpu9 quiet >>/etc/bastion/bastion.toml`)
	s.Must(s.Serve(s.Ctx))
	s.Await("ready", "gpu01", "gpu02")
	s.Do(s.Admin, "bastionctl node tag all a100; bastionctl status", `for "gpu9", which matches no node`, "gpu[01-02]: its kernel arguments are not those of the config")
	s.Do(s.Admin, `mkdir -p root/etc/bastion; tar -C root -xf /mnt/tiny.tar; echo mitigations=off >root/etc/bastion/kernel-args
		bastionctl image import root --name v2 && bastionctl reimage all --image v2 --yes`)
	s.Do(s.Nodes[0].Root(), "curl -sS bastion:7080/boot.ipxe", " mitigations=off iommu=pt bastion.cluster")
	s.Do(s.Nodes[1].Root(), "curl -sS bastion:7080/boot.ipxe", " mitigations=off iommu=pt pci=realloc bastion.cluster")
}
