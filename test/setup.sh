#!/bin/bash
# Installs what a Debian machine lacks for a job, and says so.
# Usage: setup.sh go CACHE_DIR | lab | test
set -euo pipefail
job=$1 cache=${2:-}
go_version=1.26.8

lab=(debootstrap e2fsprogs iproute2 ipxe-qemu netcat-openbsd openssh-client ovmf qemu-system-x86 qemu-utils seabios tini)
test=(acl atftp attr bind9-dnsutils busybox cpio curl dnsmasq-base erofs-utils fdisk gcc iptables ipxe isc-dhcp-client libarchive-tools libc6-dev libcap2-bin netbase nftables ntpsec-ntpdig openssh-server rsync shellcheck skopeo umoci xz-utils zstd)

install() {
	local package missing=() sudo=()
	for package in "$@"; do
		[[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || sudo=(sudo)
	echo "Installing with apt: ${missing[*]}"
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
	if [[ " ${missing[*]} " == *" openssh-server "* && -d /run/systemd/system ]]; then
		echo "Switching off the sshd that came with it: the tests start their own."
		systemctl disable --now ssh.service
	fi
}

# Debian 12's Go is too old to build this, but it can fetch and verify a newer one.
install_go() {
	local have dir
	have=$(cd / && go env GOVERSION 2>/dev/null) || true
	[[ $have =~ ^go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 26)) && return 0
	[[ $have ]] || install golang-go ca-certificates
	echo "Installing Go $go_version in $cache/go"
	dir=$(cd / && go mod download -json "golang.org/toolchain@v0.0.1-go$go_version.linux-amd64" | sed -n 's/^\t"Dir": "\(.*\)",$/\1/p')
	mkdir -p "$cache"
	rm -rf "$cache/go"
	cp -r --no-preserve=mode "$dir" "$cache/go"
	chmod -R +x "$cache/go/bin" "$cache/go/pkg/tool"
	# A module may not hold another's go.mod, so the toolchain ships them renamed.
	find "$cache/go" -name _go.mod -execdir cp _go.mod go.mod \;
}

case $job in
go) install_go ;;
lab) install "${lab[@]}" ;;
test) install "${lab[@]}" "${test[@]}" ;;
esac
