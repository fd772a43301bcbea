"""Rank 1 raises, but a non-daemon thread keeps its process alive, so torchrun never notices."""

import queue
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def prefetch_batches(batches):
    while True:
        batches.put(torch.ones(8, 64))


def validate_batch(step):
    if step == 20 and dist.get_rank() == 1:
        Path("ready").touch()
        raise ValueError("NaN in batch")


def backpropagate_batch(model, batch):
    model(batch).sum().backward()


dist.init_process_group("gloo")
batches = queue.Queue(2)
threading.Thread(target=prefetch_batches, args=(batches,)).start()
model = DistributedDataParallel(torch.nn.Linear(64, 64))
for step in range(1000):
    batch = batches.get()
    validate_batch(step)
    backpropagate_batch(model, batch)
