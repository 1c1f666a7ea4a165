#!/bin/sh
# Stands in for exportfs on a bastion in namespaces, which has no NFS server.
[ "$1" = -s ] || exit 0
grep -hv '^#' /etc/exports.d/*.exports 2>/dev/null | tr -d '"'
exit 0
