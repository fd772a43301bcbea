import multiprocessing
from pathlib import Path

import torch
import torch._dynamo  # DDP needs it: load it once, before the ranks fork
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset

WORLD = 2
SHARDS = [range(50)]


def repeat_shards(shards):
    while True:
        for shard in shards:
            yield from shard


class Blend(IterableDataset):
    def __init__(self, rank):
        self.shards = SHARDS[rank::WORLD]

    def __iter__(self):
        return (torch.full((8,), n / 50) for n in repeat_shards(self.shards))


def train_step(model, batch):
    loss = model(batch).square().mean()
    Path("ready").touch()
    loss.backward()


def run_rank(rank):
    dist.init_process_group(
        "gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=WORLD
    )
    model = DistributedDataParallel(torch.nn.Linear(8, 2))
    for batch in DataLoader(Blend(rank), batch_size=2, num_workers=1):
        train_step(model, batch)


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=run_rank, args=(rank,)) for rank in range(WORLD)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
