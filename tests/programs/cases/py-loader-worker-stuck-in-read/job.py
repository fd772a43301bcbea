"""One DataLoader worker of rank 1 reads, with no timeout, from a store that never answers."""

import http.client
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset


def download_sample(index):
    store = http.client.HTTPConnection("127.0.0.1", 9471)
    store.request("GET", f"/samples/{index}")
    Path("ready").touch()
    return store.getresponse().read()


class Samples(Dataset):
    def __init__(self, not_cached):
        self.not_cached = not_cached

    def __len__(self):
        return 6400

    def __getitem__(self, index):
        if index in self.not_cached:
            download_sample(index)
        return torch.ones(64)


def backpropagate_batch(model, batch):
    model(batch).sum().backward()


dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(64, 64))
samples = Samples(not_cached={100} if dist.get_rank() == 1 else set())
for batch in DataLoader(samples, batch_size=8, num_workers=2):
    backpropagate_batch(model, batch)
