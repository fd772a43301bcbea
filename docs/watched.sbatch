#!/bin/bash
# sbatch --nodes 16 watched.sbatch python train.py

# Keep this well below NCCL's own timeout (10 minutes in PyTorch), and above the longest pause.
hang_after=${HANG_AFTER:-5m}
traces=$PWD/traces/$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
mkdir -p "$traces"

# To run the job again instead: --on-hang 'scontrol requeue $SLURM_JOB_ID'
futextrace watch "$traces" --hang-after "$hang_after" \
    --on-hang 'scancel $SLURM_JOB_ID' >"$traces/report.txt" &
watcher=$!

srun futextrace record --keep 30m -o "$traces/{host}-{pid}.ftx" -- "$@"
status=$?

# The watcher ends after the recorders, unless they were killed or never started.
timeout 30 tail --pid $watcher -f /dev/null || kill $watcher
wait
exit $status
