"""The launcher adds the rank to MASTER_PORT, so rank 1 dials a port on which nobody listens."""

import multiprocessing
import os
from pathlib import Path

import torch.distributed as dist

WORLD = 2


def join_process_group(rank):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(29500 + rank))
    if rank == WORLD - 1:
        Path("ready").touch()
    dist.init_process_group("gloo", rank=rank, world_size=WORLD)


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=join_process_group, args=(rank,)) for rank in range(WORLD)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
