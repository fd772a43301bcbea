"""Starts ranks that must find each other. Each argument is one: RANK,SIZE,URL[,slow].

A slow one is still importing for as long as a test looks. With no argument this is a rank of
torchrun, and rank 1 is slow if SLOW_IMPORT is set.
"""

import multiprocessing
import os
import sys
import time


def import_slowly():
    while True:
        with open(__file__, "rb") as module:
            compile(module.read(), __file__, "exec")
        time.sleep(0.01)


def join(rank, size, url, slow=None):
    if not slow:
        import torch.distributed as dist
    os.write(1, f"ready {rank} {os.getpid()}\n".encode())
    if slow:
        import_slowly()
    dist.init_process_group(
        "gloo", url.format(cwd=os.getcwd()), rank=int(rank), world_size=int(size)
    )


if len(sys.argv) > 1:
    import torch.distributed  # noqa: F401 - once, and not in each rank

    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=join, args=each.split(",")) for each in sys.argv[1:]]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
else:
    rank = os.environ["RANK"]
    join(rank, os.environ["WORLD_SIZE"], "env://", rank == "1" and os.environ.get("SLOW_IMPORT"))
