#!/bin/sh
# Turns the stock image into a server as an admin would have it before bastionctl.
set -eu
echo bastion >/etc/hostname
printf '127.0.0.1 localhost\n198.51.100.1 bastion\n198.51.100.2 outside\n' >/etc/hosts
: >/etc/resolv.conf
printf '/dev/vda / ext4 defaults 0 0\nlab /mnt 9p trans=virtio,msize=524288,ro 0 0\n' >/etc/fstab
printf '[Match]\nName=eth0\n[Network]\nAddress=198.51.100.1/24\nGateway=198.51.100.2\n' >/etc/systemd/network/wan.network
systemctl enable systemd-networkd
systemctl mask systemd-networkd-wait-online

useradd --create-home --shell /bin/bash --groups sudo ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
# The same tree serves as the outside machine, whose root has the keys.
install -d -m 700 /root/.ssh
ssh-keygen -q -t ed25519 -N '' -C ops -f /root/.ssh/ops
ssh-keygen -q -t ed25519 -N '' -C demo -f /root/.ssh/id_ed25519
install -d -o ops -g ops -m 700 /home/ops/.ssh
install -o ops -g ops -m 600 /root/.ssh/ops.pub /home/ops/.ssh/authorized_keys
install -m 644 /root/.ssh/id_ed25519.pub /home/ops/demo.pub
echo "bastion,[bastion]:2222 $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/root/.ssh/known_hosts
printf 'Match user ops,ops+*\n\tIdentityFile ~/.ssh/ops\nHost *\n\tStrictHostKeyChecking yes\n\tBatchMode yes\n' >/root/.ssh/config

printf 'virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n' >>/etc/initramfs-tools/modules
printf 'MODULES=list\nCOMPRESS=gzip\n' >/etc/initramfs-tools/conf.d/lab
update-initramfs -c -k "$(ls /lib/modules)"
