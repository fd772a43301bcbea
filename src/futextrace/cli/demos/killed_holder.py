"""A worker is killed, as by the out-of-memory killer, while it holds a shared lock."""

import multiprocessing
import os
import signal
import time
from multiprocessing.synchronize import Lock


def write_checkpoint(lock: Lock) -> None:
    with lock:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)


def read_checkpoint(lock: Lock) -> None:
    with lock:
        pass


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    checkpoint_lock = context.Lock()
    writer = context.Process(target=write_checkpoint, args=[checkpoint_lock])
    writer.start()
    writer.join()
    read_checkpoint(checkpoint_lock)
