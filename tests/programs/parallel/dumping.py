"""dumping.py FOLDER [NAME]: runs small gloo jobs, and has torch dump each rank once it is still.

Job NAME leaves FOLDER/NAME/pickle/trace_RANK and FOLDER/NAME/json/trace_RANK.json.
With NAME, only that job runs, and it goes on hanging.
"""

import os
import pickle
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch._inductor.codecache  # or each rank's first dump takes seconds to import it
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

SIZE = 4


def stay():
    lock = threading.Lock()
    with lock:
        lock.acquire()


def all_reduce(group=None):
    dist.all_reduce(torch.ones(4, 2), group=group)


def healthy(rank, last):
    last(stay)


def never_arrived(rank, last):
    last(stay if rank == 2 else all_reduce)


def another_operation(rank, last):
    last(dist.barrier if rank == 1 else all_reduce)


def another_order(rank, last):
    first, second = dist.new_group(), dist.new_group()
    all_reduce(first)
    all_reduce(second)
    last(all_reduce, second if rank == 3 else first)


def overlapping_groups(rank, last):
    tensor = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    data = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    all_reduce(tensor)
    all_reduce(data)
    if rank == 3:
        last(stay)
    if rank == 2:
        last(all_reduce, tensor)
    all_reduce(tensor)
    last(all_reduce, data)


def timed_out(rank, last):
    if rank != 2:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
        try:
            all_reduce()
        except RuntimeError:
            last(stay)
    last(stay)


def run_rank(job, folder, rank):
    store = dist.FileStore(str(folder / "store"), SIZE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=SIZE)

    def entries():
        return pickle.loads(_dump_fr_trace())["entries"]

    def meet(name):
        store.set(f"{name}{rank}", "")
        store.wait([f"{name}{other}" for other in range(SIZE)])

    def dump(earlier, expected):
        while len(now := entries()) < expected or not all(e["retired"] for e in now[:earlier]):
            time.sleep(0.01)
        meet("still")
        (folder / f"pickle/trace_{rank}").write_bytes(_dump_fr_trace())
        (folder / f"json/trace_{rank}.json").write_bytes(_dump_fr_trace_json())
        meet("dumped")
        if not KEPT:
            os._exit(0)
        (folder / f"pid{rank}").write_text(str(os.getpid()))
        os.write(1, b"ready\n")

    def last(call, *arguments):
        count = len(entries())
        threading.Thread(target=dump, args=(count, count + (call is not stay))).start()
        try:
            call(*arguments)
        finally:
            stay()  # a peer that has dumped and gone makes the call fail

    for _ in range(3):
        all_reduce()
    job(rank, last)


JOBS = healthy, never_arrived, another_operation, another_order, overlapping_groups, timed_out
KEPT = sys.argv[2:]

for job in JOBS:
    if KEPT and job.__name__ not in KEPT:
        continue
    folder = Path(sys.argv[1], job.__name__)
    for kind in "pickle", "json":
        (folder / kind).mkdir(parents=True)
    for rank in range(SIZE):
        if os.fork() == 0:
            run_rank(job, folder, rank)
    assert [os.wait()[1] for _ in range(SIZE)] == [0] * SIZE
