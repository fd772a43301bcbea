"""PyTorch jobs for real GPUs: real_gpu_torch.py SCENARIO cuda|cpu."""

import itertools
import os
import sys

import torch
import torch.distributed as dist


def training(device):
    width = 4096 if device == "cuda" else 64
    model = torch.nn.Linear(width, width, device=device)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-6)
    for step in itertools.count():
        loss = model(torch.randn(width, width, device=device)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        if step == 3:
            print("ready")


def crossed(device):
    """Under torchrun, two ranks agree on three collectives. Then each waits on another group."""
    rank = int(os.environ["RANK"])
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    first, second = dist.new_group(), dist.new_group()
    loss = torch.ones(1, device=device)
    for group in (first, second, first):
        dist.all_reduce(loss, group=group)
        loss.item()
    os.write(1, b"ready\n")
    dist.all_reduce(loss, group=second if rank else first)
    loss.item()


globals()[sys.argv[1]](sys.argv[2])
