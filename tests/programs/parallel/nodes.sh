#!/bin/bash
# nodes.sh COUNT COMMAND...
# Makes node1, node2 and so on in the current folder, and runs a command on their head node.
# Start it in new network, UTS and mount namespaces. Each node has those of its own, and its own
# pids, boot id and monotonic clock, as a real one would.
set -euo pipefail
export NODES=$PWD
numbers=$(seq "$1")
shift
hostname head
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up
printf '127.0.0.1 localhost\n10.77.0.254 head\n' >hosts
for n in $numbers; do echo "10.77.0.$n node$n" >>hosts; done
mount --bind hosts /etc/hosts

for n in $numbers; do
    cat /proc/sys/kernel/random/uuid >"node$n.boot"
    unshare --net --uts --mount --time --monotonic "${n}000" --pid --fork --mount-proc sh -ec "
        hostname node$n
        mount --bind node$n.boot /proc/sys/kernel/random/boot_id
        mount -t tmpfs none /dev/shm
        touch node$n.up
        exec sleep infinity" &
    until [[ -e node$n.up ]]; do sleep 0.02; done
    xargs <"/proc/$!/task/$!/children" >"node$n.pid"
    ip link add "port$n" master switch up type veth peer name eth0 netns "$(<"node$n.pid")"
    nsenter --target "$(<"node$n.pid")" --net sh -ec \
        "ip link set lo up; ip address add 10.77.0.$n/24 dev eth0; ip link set eth0 up"
done
exec "$@"
