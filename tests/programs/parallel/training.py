"""One rank of a torch.distributed job on gloo. The argument names the scenario."""

import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def say(word):
    os.write(1, f"{word} {RANK} {os.getpid()}\n".encode())


def train(model, batches):
    for _ in range(batches):
        model(torch.ones(4, 8)).sum().backward()


def new_model():
    return DistributedDataParallel(torch.nn.Linear(8, 8))


def average_loss():
    dist.all_reduce(torch.ones(4))


def log_metric():
    dist.all_reduce(torch.ones(1))  # only rank 0 gets here


def share_weights():
    dist.broadcast(torch.ones(4), src=0)  # the odd one out


def end_of_epoch():
    dist.barrier()


def save_checkpoint():
    """Slow, and never finished while a test looks."""
    with open(os.devnull, "wb") as file:
        while True:
            file.write(bytes(1000))
            time.sleep(0.01)


def different_collectives():
    average_loss()
    say("ready")
    if RANK == 1:
        share_weights()
    else:
        average_loss()


def only_rank_0_logs():
    average_loss()
    say("ready")
    if RANK == 0:
        log_metric()
    end_of_epoch()


def unequal_batches():
    model = new_model()
    train(model, 3)
    say("ready")
    if RANK == 1:
        train(model, 1)
    end_of_epoch()


def skipped_step():
    """Rank 1 gave up on a step that it had already numbered, so it is one ahead."""
    average_loss()
    say("ready")
    if RANK == 1:
        dist.barrier(async_op=True)
    average_loss()


def dead_rank():
    """Rank 1 leaves. A helper keeps its sockets open, so the others get no error."""
    average_loss()
    say("ready")
    if RANK == 1:
        if os.fork() == 0:
            signal.pause()
        os._exit(0)
    average_loss()


def never_joined():
    say("ready")
    if RANK != 1:
        dist.init_process_group("gloo")


def lock_twice():
    lock = threading.Lock()
    with lock, lock:
        pass


def local_deadlock():
    average_loss()
    say("ready")
    if RANK == 1:
        lock_twice()
    average_loss()


def both_receive():
    average_loss()
    say("ready")
    dist.recv(torch.ones(1), src=1 - RANK, tag=5)


def checkpoint():
    average_loss()
    say("ready")
    if RANK == 0:
        save_checkpoint()
    end_of_epoch()


def subgroups():
    """Rank 1 waits in a pair's collective for rank 0, and rank 2 in the world's for both."""
    pair = dist.new_group([0, 1])
    say("ready")
    if RANK == 0:
        save_checkpoint()
    if RANK < 2:
        dist.all_reduce(torch.ones(1), group=pair)
    end_of_epoch()


def crossed_groups():
    other = dist.new_group([0, 1])
    say("ready")
    dist.all_reduce(torch.ones(1), group=other if RANK else None)


def slow_rank():
    """A healthy loop, with a DataLoader whose worker is always ahead."""
    model = new_model()
    loader = DataLoader(torch.ones(100_000, 8), batch_size=4, num_workers=1)
    for step, batch in enumerate(loader):
        if RANK == 1:
            time.sleep(0.3)
        model(batch).sum().backward()
        if step % 2:
            end_of_epoch()
        if step == 2:
            say("ready")


def spawned(rank, scenario):
    global RANK
    RANK = rank
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    globals()[scenario]()


if __name__ == "__main__" and "RANK" not in os.environ:
    torch.multiprocessing.start_processes(spawned, (sys.argv[1],), 2, start_method="fork")
elif __name__ == "__main__":
    RANK = int(os.environ["RANK"])
    if sys.argv[1] != "never_joined":
        dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
