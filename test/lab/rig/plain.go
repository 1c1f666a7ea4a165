package rig

import (
	"context"
	"errors"
	"path/filepath"

	"bastionctl/internal/run"
)

// The machine that StartPlain starts is on the outside network, or on the cluster's.
const (
	PlainIP       = "198.51.100.3"
	PlainInsideIP = "10.20.0.50"
	PlainMAC      = "52:54:00:ff:00:03"
)

// StartPlain starts a VM like a node's that knows nothing of bastionctl: Debian
// on ext4, with its own initramfs. The admin's key lets ops in.
func (l *Lab) StartPlain(ctx context.Context, ip string) error {
	disk, to := l.path("plain.disk"), wan
	if ip == PlainInsideIP {
		to = lan
	}
	edit := `cp --sparse=always "$0" "$1"; mkdir "$1.root"; mount -o loop "$1" "$1.root"; cd "$1.root"
		sed -i 's|=198.51.100.1/|=` + ip + `/|' etc/systemd/network/wan.network; sed -i /9p/d etc/fstab; rm etc/systemd/system/*.wants/nfs-server.service`
	network, tapErr := l.tap("plain", to, virtioCard+",mac="+PlainMAC)
	if l.NoNFS {
		edit += "; cat >usr/sbin/mount.nfs <<'END'\n" + script("mount.9p") + "END"
		network = append(network, l.homesFor9P()...)
	}
	initramfs, globErr := filepath.Glob(l.cache.path("bastion/boot/initrd.img-*"))
	b, err := newBox(l.switches)
	if err := errors.Join(tapErr, globErr, err); err != nil {
		return err
	}
	l.onClose(b.close)
	if err := run.Quietly(ctx, "unshare", "--mount", "sh", "-ec", edit, l.cache.path("bastion.img"), disk); err != nil {
		return err
	}
	cmd, err := b.start(l.path("plain.log"), qemu(1, network, Drive{Serial: "plain"}.args(disk, "raw", 0), []string{
		"-kernel", l.cache.path("bastion/vmlinuz"), "-initrd", initramfs[0], "-append", "root=/dev/vda rw console=ttyS0,115200 console=tty0 loglevel=5 net.ifnames=0",
	})...)
	if err == nil {
		go cmd.Wait() //nolint:errcheck // it ends by being killed
	}
	return err
}
