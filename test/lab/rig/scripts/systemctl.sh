#!/bin/sh
# Stands in for systemd on a light node, whose agent asks it only to reboot.
kill -TERM "$(cat /run/light.pid)"
