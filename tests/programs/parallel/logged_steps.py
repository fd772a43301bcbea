"""One gloo rank. Each line of its input is a number of collectives to make."""

import os
import sys
import time

import torch
import torch.distributed as dist

recorder = torch._C._distributed_c10d


def step(number):
    dist.all_reduce(torch.ones(number))


dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
print("ready")
made = 0
for line in sys.stdin:
    for _ in range(int(line)):
        step(made := made + 1)
    while b'"retired":false' in recorder._dump_fr_trace_json():
        time.sleep(0.01)
    print("done")
