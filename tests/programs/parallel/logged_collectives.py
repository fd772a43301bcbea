"""Three gloo ranks that fill their Flight Recorders and then hang.

Each writes torch's own dump to dump-RANK once a file named "dump" exists.
"""

import multiprocessing
import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

WORLD = 3


def dump_on_request(rank):
    while not Path("dump").exists():
        time.sleep(0.05)
    Path(f"dump-{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    os.write(1, f"dumped {rank}\n".encode())


def step(number, rank, ends):
    dist.all_reduce(torch.ones(1 + number % 5, 2, dtype=torch.float64))
    if rank != 1 and number % 3 == 0:
        dist.broadcast(torch.ones((), dtype=torch.int32), src=2, group=ends)


def gather_metrics():
    """More dimensions than an entry has room for."""
    shape = (1, 2, 1, 2, 1)
    dist.all_gather([torch.ones(shape) for _ in range(WORLD)], torch.ones(shape))


def in_background(side):
    dist.all_reduce(torch.ones(7, dtype=torch.bfloat16), group=side)


def run(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=WORLD)
    ends = dist.new_group([0, 2], group_desc="THE_TWO_ENDS_OF_THE_PIPELINE")
    side = dist.new_group()
    for number in range(60):
        step(number, rank, ends)
    if rank < 2:  # these leave no entry, but some of torch's counters include them
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank)
    gather_metrics()
    thread = threading.Thread(target=in_background, args=(side,))
    thread.start()
    thread.join()
    threading.Thread(target=dump_on_request, args=(rank,), daemon=True).start()
    works = [dist.all_reduce(torch.ones(n), async_op=True) for n in (1, 2, 3) if rank == 0]
    os.write(1, f"ready {rank} {os.getpid()}\n".encode())
    if rank == 0:
        works[0].wait()
    elif rank == 1:
        dist.all_reduce(torch.ones(1))
    else:
        dist.barrier(group=ends)


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=run, args=(rank,)) for rank in range(WORLD)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
