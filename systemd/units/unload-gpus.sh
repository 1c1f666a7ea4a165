#!/bin/sh
# Written by bastionctl. systemd runs it last of all, when no process is left.
# A GPU that is still running at a kexec may never answer the next driver.
[ "$1" = kexec ] || exit 0

unload() {
	for holder in /sys/module/"$1"/holders/*; do
		[ ! -e "$holder" ] || unload "${holder##*/}" || return
	done
	echo "bastionctl: unloading $1" >/dev/kmsg
	timeout 20 rmmod "$1"
}

for driver in nvidia nouveau amdgpu; do
	if [ -d /sys/module/$driver/holders ] && ! unload $driver; then
		echo "bastionctl: $driver is stuck, so restarting through the firmware" >/dev/kmsg
		systemctl reboot --force --force
	fi
done
