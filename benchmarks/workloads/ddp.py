"""Two ranks train a small model on gloo for ever. Rank 0 counts its steps in a mapped file."""

import mmap
import os
import struct
import sys
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import nn

RANKS = 2


def train(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    layers = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(64, 512)
    with open(folder / "steps", "r+b") as file:
        counter = mmap.mmap(file.fileno(), 8)
    for step in range(sys.maxsize):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
        if rank == 0:
            struct.pack_into("Q", counter, 0, step)
            if step == 20:
                print("ready", flush=True)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(train, (Path(sys.argv[1]),), RANKS)
