"""As mismatch.c, on gloo. mpirun only starts the ranks."""

import os
import sys
import time

import torch
import torch.distributed as dist

rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
dist.init_process_group("gloo", "tcp://node1:29500", rank=rank, world_size=size)
until, done = time.monotonic() + float(sys.argv[1]), torch.zeros(1)
while not done:
    time.sleep(0.02)
    done[0] = time.monotonic() > until
    dist.all_reduce(done)
if rank == 1:
    print(f"mismatch at {time.time():.3f}", flush=True)
    dist.broadcast(done, 0)
dist.all_reduce(done)
