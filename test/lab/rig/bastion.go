package rig

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"bastionctl/internal/run"
)

const (
	bastionWANMAC = "52:54:00:ff:00:01"
	bastionLANMAC = "52:54:00:ff:01:01"
)

// startBastion leaves it with the outside on eth0, and eth1 not yet set up.
func (l *Lab) startBastion(ctx context.Context) (err error) {
	if l.BastionVM {
		if err := run.Quietly(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", l.cache.path("bastion.img"), l.path("bastion.disk")); err != nil {
			return err
		}
		return l.BootBastion(ctx, 22)
	}
	if l.bastion, err = l.machine(l.cache.path("bastion"), "bastion", l.path("homes"), "/srv/bastion/home"); err != nil {
		return err
	}
	l.Admin = Shell{Prompt: "bastion#", argv: l.bastion.enter("env", "--chdir=/home/ops", "bash", "-c")}
	if err := errors.Join(
		l.plug(l.bastion, "bastion-wan", wan, "eth0", bastionWANMAC), l.plug(l.bastion, "bastion-lan", lan, "eth1", bastionLANMAC),
		l.bastion.standIn("/usr/sbin/exportfs", "exportfs"),
	); err != nil {
		return err
	}
	// Without systemd there is no install, so this sshd has moved already.
	return l.bastion.sh(`ip address add %s/24 dev eth0; ip route add default via %s; cp /mnt/bastionctl /usr/local/bin
		echo Port 2222 >/etc/ssh/sshd_config.d/lab.conf; mkdir /run/sshd; /usr/sbin/sshd
		setsid -f nc -lk 2049 >/dev/null 2>&1 # where the NFS server would be`, BastionWAN, OutsideIP)
}

// BootBastion starts the bastion's VM, cutting its power first if it runs, and
// waits until the admin can log in on port.
func (l *Lab) BootBastion(ctx context.Context, port int) (err error) {
	if l.bastion != nil {
		l.bastion.close()
		_, _ = l.Outside.Run(ctx, "ssh -S /run/admin -O exit bastion") // it may have ended with the VM
	}
	outer, wanErr := l.tap("bastion-wan", wan, virtioCard+",mac="+bastionWANMAC)
	inner, lanErr := l.tap("bastion-lan", lan, virtioCard+",mac="+bastionLANMAC)
	initramfs, globErr := filepath.Glob(l.cache.path("bastion/boot/initrd.img-*"))
	if l.bastion, err = newBox(l.switches); errors.Join(err, wanErr, lanErr, globErr) != nil {
		return errors.Join(err, wanErr, lanErr, globErr)
	}
	l.onClose(l.bastion.close)
	cmd, err := l.bastion.start(l.path("bastion.log"), qemu(2, outer, inner, Drive{Serial: "bastion"}.args(l.path("bastion.disk"), "qcow2", 0), []string{
		"-kernel", l.cache.path("bastion/vmlinuz"), "-initrd", initramfs[0], "-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0",
		"-virtfs", "local,mount_tag=lab,security_model=none,readonly=on,path=" + l.Share(""),
	})...)
	if err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // it ends by being killed

	// One connection carries all the admin's commands, and outlasts the move of sshd's port.
	l.Admin = Shell{Prompt: "bastion#", argv: l.outside.enter("bash", "-c",
		`[ -t 0 ] && t=-qt; exec ssh $t -S /run/admin ops@bastion "sudo bash -c ${0@Q}"`)}
	err = poll(ctx, 5*time.Minute, func() error {
		_, err := l.Outside.Run(ctx, fmt.Sprintf("ssh -fNM -S /run/admin -o ConnectTimeout=10 -p %d ops@bastion >/run/admin.log 2>&1 || ! cat /run/admin.log", port))
		return err
	})
	if err == nil {
		_, err = l.Admin.Run(ctx, "[ -e /usr/local/bin/bastionctl ] || cp /mnt/bastionctl /usr/local/bin")
	}
	return err
}

// Serve starts the daemon on a bastion in namespaces, and waits until it answers.
func (l *Lab) Serve(ctx context.Context) error {
	cmd, err := l.bastion.start(l.path("bastion.log"), "sh", "-c", "echo $$ >/run/daemon.pid; exec bastionctl serve")
	if err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // it ends by being killed
	return poll(ctx, time.Minute, func() error {
		_, err := l.Admin.Run(ctx, "bastionctl status")
		return err
	})
}

// KillDaemon kills the daemon on a bastion in namespaces, with no chance to clear up.
func (l *Lab) KillDaemon() error {
	return l.bastion.sh(`pid=$(cat /run/daemon.pid); kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.01; done`)
}

// poll returns try's last error if it has not succeeded in time.
func poll(ctx context.Context, limit time.Duration, try func() error) error {
	for started := time.Now(); ; {
		err := try()
		if err == nil || time.Since(started) > limit || ctx.Err() != nil {
			return err
		}
		// Slow things are asked less often, since asking takes their processor.
		time.Sleep(min(20*time.Millisecond+time.Since(started)/10, 2*time.Second))
	}
}
