#!/bin/sh
# What mpirun uses in place of ssh: remote_shell.sh HOST COMMAND...
# $NODES/HOST.pid names a process in that host's namespaces.
host=$1
shift
exec nsenter --target "$(cat "$NODES/$host.pid")" --net --uts --mount --time --pid --wd="$NODES" sh -c "$*"
