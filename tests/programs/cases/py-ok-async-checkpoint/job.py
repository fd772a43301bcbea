"""Nothing is wrong: the ranks wait in different collectives until rank 1's checkpoint ends."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist

WORLD = 2


def save_checkpoint(rank, group):
    if rank == 1:
        Path("ready").touch()
        time.sleep(150)  # stands in for a slow disk
    dist.barrier(group)


def run_rank(rank):
    dist.init_process_group(
        "gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=WORLD
    )
    checkpoint_group = dist.new_group(backend="gloo")
    saved = ThreadPoolExecutor(1).submit(save_checkpoint, rank, checkpoint_group)
    if rank == 0:
        saved.result()  # rank 0 publishes the checkpoint before it goes on
    dist.all_reduce(torch.ones(1))
    saved.result()
    dist.destroy_process_group()


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=run_rank, args=(rank,)) for rank in range(WORLD)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
