#!/bin/sh
# Stands in for the NFS client on a light node, which sees the homes at /nfs.
exec mount --bind /nfs "$2"
