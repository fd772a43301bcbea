"""A merge sort on Dask, whose tasks submit their halves."""

import os
import time
from pathlib import Path

from distributed import Client, LocalCluster, get_client, secede

from scenario import run


def load(seconds):
    if seconds > 1:
        Path("ready").touch()
    time.sleep(seconds)
    return [seconds]


def merge(depth, secedes, seconds):
    client = get_client()
    below = (merge, depth - 1, secedes, seconds) if depth else (load, seconds)
    halves = [client.submit(*below, pure=False) for _ in range(2)]
    if secedes:
        secede()
    elif not depth:
        Path("ready").touch()
    left, right = client.gather(halves)
    return sorted(left + right)


def start(workers=1, threads=2):
    options = {"host": "127.0.0.1", "dashboard_address": None}
    client = Client(LocalCluster(n_workers=workers, threads_per_worker=threads, **options))
    sort(client)
    return client


def sort(client, secedes=True, seconds=0.05):
    return client.submit(merge, 1, secedes, seconds, pure=False).result()


def recursion_fills_the_pool():
    sort(start(), secedes=False)


def no_worker_has_the_resource():
    future = start().submit(load, 0, resources={"GPU": 1})
    Path("ready").touch()
    future.result()


def slow_leaves():
    sort(start(), seconds=3600)


def delegate(worker):
    Path("pid").write_text(str(os.getpid()))
    return get_client().submit(load, 3600, workers=[worker]).result()


def other_worker_has_the_subtask():
    client = start(workers=2, threads=1)
    first, second = client.nthreads()
    client.submit(delegate, second, workers=[first]).result()


def idle():
    client = start()
    Path("ready").touch()
    while True:
        sort(client, seconds=float(input()))


def at_work():
    client = start()
    Path("ready").touch()
    while True:
        sort(client)


if __name__ == "__main__":
    run(globals())
