"""Three ranks on gloo: two wait in an all-reduce for one that waits for ever. Prints their pids."""

import os
import sys
import threading

import torch
import torch.distributed as distributed

RANKS = 3


def hang(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    model(torch.randn(8, 64)).sum().backward()
    pids = [None] * RANKS
    distributed.all_gather_object(pids, os.getpid())
    if rank == 0:
        with open(f"{folder}/pids", "w") as file:
            print(*pids, file=file)
        print("ready", flush=True)
        threading.Event().wait()
    model(torch.randn(8, 64)).sum().backward()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(hang, (sys.argv[1],), RANKS)
