#!/bin/bash
# Runs bastionctl on the lab's bastion, copying there any file that is named.
# The lab writes it with the variables share and shell set above.
set -eu
line=bastionctl
for arg in "$@"; do
	if [[ -f $arg && $arg == *[./]* ]]; then
		cp -- "$arg" "${share:?}/"
		arg=/mnt/${arg##*/}
	fi
	line+=" ${arg@Q}"
done
exec "${shell[@]:?}" "$line"
