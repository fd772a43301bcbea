#!/bin/bash
# Starts a Slurm of one node in the current folder, and runs a command on it.
# Start it in new network and UTS namespaces: it trusts everybody.
set -euo pipefail
hostname localhost
ip link set lo up
# Slurm resolves names only for the address families of interfaces other than the loopback.
ip link add unused type bridge
ip address add 10.78.0.1/24 dev unused
ip link set unused up
export SLURM_CONF=$PWD/slurm.conf
mkdir state spool
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
MailProg=/bin/true
TmpFS=$PWD
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
NodeName=localhost CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do sleep 0.2; done
exec "$@"
