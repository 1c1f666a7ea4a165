#!/bin/sh
# Stands in for the NFS client on a VM whose bastion is in namespaces.
exec mount -t 9p -o trans=virtio homes "$2"
