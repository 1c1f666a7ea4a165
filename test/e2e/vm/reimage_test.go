package vm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"bastionctl/images"
	"bastionctl/test/lab/rig"
)

// Kernel arguments break an image in several ways, at no cost in imports.
const kernelArgs = `
[[kernel]]
nodes = "@blind"
args = "module_blacklist=virtio_net"
[[kernel]]
nodes = "@mute"
args = "systemd.mask=bastion-agent.service"
[[kernel]]
nodes = "@tuned"
args = "loop.max_loop=11"
`

// TestReimaging has its two nodes go their own ways, since each spends most of its time waiting.
func TestReimaging(t *testing.T) {
	s := rig.ForTest(t, rig.Options{VMs: 2, NoNFS: true, Slim: true})
	plan, err := rig.StockPlan("debian-docker")
	s.Must(err)
	docker, err := s.Variant(s.Ctx, "docker", plan[1], images.Recipe{Packages: []string{"busybox-static"}})
	s.Must(err)
	s.Must(s.ShareTree(s.Ctx, "docker", docker))
	s.Nodes[1].HTTPBoot = true
	s.BringUp()
	s.Check(rig.Count(s.Events("gpu02"), "offer: address offered to UEFI HTTP") > 0, "gpu02 to have come by HTTP boot")
	s.Do(s.Admin, "cat >>/etc/bastion/bastion.toml <<'END'"+kernelArgs+"END\nbastionctl user add ops --key .ssh/authorized_keys")
	s.Must(errors.Join(s.KillDaemon(), s.Serve(s.Ctx)))
	s.Await("ready", "gpu01", "gpu02")
	if t.Run("apart", func(t *testing.T) {
		t.Run("gpu01", lane(s,
			step{"an image without the node's drivers is refused", noDriver},
			step{"containers run", containers},
			step{"a hand-tuned node is captured", capture},
			step{"an image with no network is given up", noNetwork},
		))
		t.Run("gpu02", lane(s,
			step{"a kernel that hangs after kexec gets a boot through firmware", firmwareRetry},
			step{"a system that never starts the agent is given up", mute},
			step{"Secure Boot's verdict comes before the restart", secureBoot},
		))
	}) {
		play(t, s, step{"a captured image boots on another node", bootCaptured})
	}
}

func noDriver(s rig.Script) {
	s.Do(s.Admin, "bastionctl image import /mnt/tiny.tar --name tiny")
	s.Exits(1, s.Admin, "bastionctl reimage gpu01 --image tiny --yes",
		"no driver for the network card, which needs the module virtio_net", "the disk, which needs the module virtio_blk", "Nothing was changed")
}

func containers(s rig.Script) {
	s.Do(s.Admin, "bastionctl image import /mnt/docker.tar --name docker && bastionctl reimage gpu01 --image docker --yes")
	s.Do(s.Admin, "bastionctl image diff gpu01", "Packages that differ: 0. Files: 0.")
	on := func(user, tool, line string) string {
		return fmt.Sprintf("ssh %s+gpu01@bastion 'tar -C /usr -c bin/busybox | %s import - box >/dev/null && %[2]s run --rm --user 7 box /bin/busybox %s'", user, tool, line)
	}
	s.Do(s.Outside, on("demo", "podman", "wget -qO- "+rig.OutsideIP+"; podman info -f {{.Store.GraphDriverName}}{{.Store.GraphRoot}}"),
		"hello", "overlay/var/lib/containers/users/")
	s.Do(s.Outside, "ssh demo+gpu01@bastion podman run -d --name job box /bin/busybox sleep 1h; sleep 25; ssh demo+gpu01@bastion 'podman ps; podman rm -ft0 job'", " Up ")
	s.Eventually(s.Admin, "! bastionctl status | grep 'gpu01.*demo'")
	s.Do(s.Outside, on("ops", "docker", "id; docker info -f {{.Driver}}"), "uid=7", "overlay2")
	s.Exits(1, s.Outside, "ssh demo+gpu01@bastion docker ps", "permission denied")
}

func capture(s rig.Script) {
	s.Do(s.Admin, `bastionctl exec gpu01 -- 'echo tuned >/etc/tuned; ln /etc/tuned /opt/link; chmod 700 /usr/bin/less; dpkg -r nano; useradd -r helper
		cp /usr/bin/ping /opt/ping; setcap cap_net_raw+ep /opt/ping; echo secret >/tmp/secret'`)
	changes := []string{"+ /etc/tuned", "~ /usr/bin/less (mode)", "\nnano ", "~ /etc/passwd (content)"}
	s.Do(s.Admin, "bastionctl image diff gpu01", changes...)
	s.Do(s.Admin, "bastionctl image capture gpu01 --name tuned")
}

func noNetwork(s rig.Script) {
	s.Exits(1, s.Admin, "bastionctl node tag gpu01 blind; bastionctl reimage gpu01 --trial 100s --yes", "no link to the bastion", "went back to docker")
	s.Await("ready", "gpu01")
	s.Check(strings.Count(s.Nodes[0].Console(), `msg="no network"`) == 2, "one start by kexec and one from the network")
	s.Do(s.Admin, "bastionctl node logs gpu01", "Journal of the failed trial", "blacklisted", "Its last reimage with docker failed")
	s.Do(s.Outside, "ssh demo+gpu01@bastion cat /etc/tuned")
}

const fakeGPU = `printf '#!/bin/sh\necho "0, GPU-1, L4, 0:1, 550, 23034, 1, 0, 40, 16, 0, Disabled, 0"\n' >/usr/local/bin/nvidia-smi; chmod +x /usr/local/bin/nvidia-smi`

// The stand-in for a GPU goes with the old layer, which holds the trial open.
func firmwareRetry(s rig.Script) {
	n := s.Nodes[1]
	n.Unplug()
	n.SetNetboot(false)
	s.Await("down", "gpu02")
	n.Plug()
	s.Await("ready", "gpu02")
	exec := func(line string) string { return "bastionctl exec gpu02 -- \"$(cat <<'END'\n" + line + "\nEND\n)\"" }
	s.Do(s.Admin, exec(fakeGPU+"; modprobe nouveau"))
	s.Eventually(s.Admin, "bastionctl status | grep 'gpu02.* 1/1'")
	reimage := s.Begin(s.Admin, "bastionctl node tag gpu02 tuned; bastionctl reimage gpu02 --yes")
	const onTrial = "bastionctl status | grep 'gpu02 *[a-z]* *debian *[-] *[-] *0 of its 1 GPUs work'"
	s.Eventually(s.Admin, onTrial)
	s.Check(strings.Contains(n.Console(), "bastionctl: unloading nouveau"), "the GPU's driver to be unloaded")
	s.Do(s.Admin, exec("grep from=kexec /proc/cmdline && sysctl kernel.panic=0 && systemd-run --on-active=2 sh -c 'echo c >/proc/sysrq-trigger'"))
	s.Eventually(s.Admin, "! "+onTrial)
	s.Eventually(s.Admin, onTrial)
	s.Do(s.Admin, exec("cat /proc/cmdline /sys/module/loop/parameters/max_loop; "+fakeGPU), "bastion.from=disk", " 11\n")
	_, status := reimage()
	s.Check(status == 0 && !s.Node("gpu02").Kexec && n.Starts() == 2, "the watchdog alone to mend it, and the node to be marked")
}

func mute(s rig.Script) {
	s.Exits(1, s.Admin, "bastionctl node tag gpu02 mute; bastionctl reimage gpu02 --trial 20s --yes", "it hung", "went back to debian")
	s.Do(s.Admin, "bastionctl node untag gpu02 mute")
	s.Await("ready", "gpu02")
	s.Check(rig.Count(s.Events("gpu02"), "booted: from kexec") == 1, "no second kexec")
}

func secureBoot(s rig.Script) {
	n := s.Nodes[1]
	n.Unplug()
	s.Must(n.EnableSecureBoot())
	s.Await("down", "gpu02")
	n.Plug()
	kernel, content, err := s.StockKernel()
	s.Must(err)
	content[len(content)/2] ^= 1
	s.Must(s.ShareImage("unsigned", map[string][]byte{kernel: content}))
	s.Do(s.Admin, "bastionctl image import /mnt/unsigned.tar --name unsigned")
	s.Await("ready", "gpu02")
	s.Do(s.Admin, "bastionctl exec gpu02 -- dmesg", "Secure boot enabled")
	s.Exits(1, s.Admin, "bastionctl reimage gpu02 --image unsigned --yes", "under Secure Boot it must be signed")
	s.Check(s.Node("gpu02").State == "ready", "the node to go on working")
}

func bootCaptured(s rig.Script) {
	s.Do(s.Admin, "bastionctl reimage gpu02 --image tuned --kexec --fewer-gpus --yes")
	s.Do(s.Outside, "ssh demo+gpu02@bastion 'hostname; cat /proc/cmdline; stat -c links=%h /opt/link; /sbin/getcap /opt/ping; id helper && test ! -e /tmp/secret'",
		"gpu02\n", "bastion.from=kexec", "links=2", "cap_net_raw=ep")
	s.Check(s.Node("gpu02").Kexec && len(s.Node("gpu02").Warnings) == 1, "kexec to be back, and no account of the cluster's in the image")
}
