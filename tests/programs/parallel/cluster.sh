#!/bin/bash
# cluster.sh [slurm] [sshd=FOLDER]
# Four nodes, with a Slurm and with Debian's sshd from FOLDER if asked, until it is killed.
# Start it in new network, UTS and mount namespaces: its keys and accounts exist only there.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
on() { "$here/remote_shell.sh" "$@"; }

if [[ -z ${NODES:-} ]]; then
    mkdir -p home/.ssh
    printf 'root:*:0:0::%s:/bin/bash\nsshd:*:999:65534::/run/sshd:/bin/false\n' "$PWD/home" >passwd
    grep '^nobody:' /etc/passwd >>passwd
    mount --bind passwd /etc/passwd
    mount -t tmpfs -o mode=755 none /run
    mkdir /run/sshd
    exec "$here/nodes.sh" 4 "$0" "$@"
fi

start_sshd() {
    ssh-keygen -q -t ed25519 -N '' -f host_key
    ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519
    cp home/.ssh/id_ed25519.pub home/.ssh/authorized_keys
    echo "node* $(<host_key.pub)" >home/.ssh/known_hosts
    echo "Authorised users only" >banner
    # As sites have them: noise on standard output, the last of it with no line end.
    printf '%s\n' 'echo "Loading modules"; printf "\033[1mquota: 80%%\033[0m"' >home/.bashrc
    printf '%s\n' "HostKey $PWD/host_key" "Banner $PWD/banner" "PidFile none" "StrictModes no" \
        "PasswordAuthentication no" "KbdInteractiveAuthentication no" >sshd_config
    for n in 1 2 3 4; do
        on "node$n" "LD_LIBRARY_PATH=$(echo "$1"/usr/lib/*-linux-gnu)" \
            "$1/usr/sbin/sshd -D -e -f $PWD/sshd_config" >"sshd$n.log" 2>&1 &
        until grep -qs listening "sshd$n.log"; do kill -0 $! && sleep 0.05; done
    done
}

start_slurm() {
    export SLURM_CONF=$PWD/slurm.conf
    mkdir state spool
    cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
TmpFS=$PWD/spool/%n
SlurmdLogFile=$PWD/slurmd-%n.log
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool/%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
NodeName=node[1-4] CPUs=1
PartitionName=all Nodes=ALL Default=YES
END
    slurmctld -D >slurmctld.log 2>&1 &
    for n in 1 2 3 4; do
        mkdir "spool/node$n"
        on "node$n" slurmd -D >/dev/null 2>&1 &
    done
    until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do sleep 0.2; done
}

for service; do
    case $service in
    slurm) start_slurm ;;
    sshd=*) start_sshd "${service#sshd=}" ;;
    esac
done
echo ready
exec sleep infinity
