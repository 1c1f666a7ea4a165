#!/bin/sh
# Process 1 of a box. It lives until the lab closes its standard input or dies.
# Usage: box.sh [LOWER DIR [HOST_PATH BOX_PATH]...]
# With LOWER, the box's root is that tree, with its changes kept in DIR.
set -eu
if [ $# -gt 0 ]; then
	root=$2/root
	mkdir -p "$root" "$2/upper" "$2/work"
	chmod 755 "$2/upper"
	mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" overlay "$root"
	shift 2
	while [ $# -gt 0 ]; do
		mkdir -p "$root$2"
		mount --bind "$1" "$root$2"
		shift 2
	done
	mount -t devpts -o newinstance,gid=5,ptmxmode=666 devpts "$root/dev/pts"
	mount -t tmpfs -o mode=755 tmpfs "$root/run"
	mount -t proc proc "$root/proc"
	cp "$(command -v tini)" "$root/usr/bin/tini"
	cd "$root"
	pivot_root . media
	umount --no-mtab --lazy /media
	hash -r
fi
echo ready
exec tini -- cat
