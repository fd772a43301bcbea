import hashlib
import multiprocessing
import time
from pathlib import Path

import torch.distributed as dist
from tqdm import tqdm

WORLD = 3
context = multiprocessing.get_context("fork")


def convert_file(number):
    Path("ready").touch()
    time.sleep(5)  # slow storage
    Path(f"part-{number}").write_text(hashlib.sha256(bytes(10**6)).hexdigest())


def prepare_dataset():
    with context.Pool(2) as pool:
        list(tqdm(pool.imap(convert_file, range(60)), total=60))


def run_rank(rank):
    dist.init_process_group(
        "gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=WORLD
    )
    if rank == 0:
        prepare_dataset()
    dist.barrier()
    dist.destroy_process_group()


ranks = [context.Process(target=run_rank, args=(rank,)) for rank in range(WORLD)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
