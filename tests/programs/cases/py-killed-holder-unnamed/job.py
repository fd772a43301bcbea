"""A worker is killed while it holds a multiprocessing.Lock, so the others wait for ever."""

import itertools
import multiprocessing
import os
import signal
import time
from pathlib import Path


def append_results(lock, worker):
    time.sleep(worker * 0.01)
    for step in itertools.count():
        with lock:
            if worker == 2 and step == 60:
                Path("ready").touch()
                os.kill(os.getpid(), signal.SIGKILL)  # stands in for the OOM killer
        time.sleep(0.05)


def run_workers():
    context = multiprocessing.get_context("fork")
    lock = context.Lock()
    workers = [context.Process(target=append_results, args=(lock, worker)) for worker in range(4)]
    for process in workers:
        process.start()
    for process in workers:
        process.join()


run_workers()
