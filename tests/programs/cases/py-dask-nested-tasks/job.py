"""Every Dask worker thread runs a task that waits for a subtask, without seceding from the pool."""

import time
from pathlib import Path

from distributed import Client, LocalCluster, get_client

WORKERS = 2


def count_rows(partition):
    return 100 + partition


def summarize_partition(partition):
    Path(f"started-{partition}").touch()
    while len(list(Path().glob("started-*"))) < WORKERS:
        time.sleep(0.05)
    rows = get_client().submit(count_rows, partition)
    Path("ready").touch()
    return rows.result()


def summarize_table(client):
    workers = sorted(client.nthreads())
    return client.gather(
        [
            client.submit(summarize_partition, n, workers=[worker])
            for n, worker in enumerate(workers)
        ]
    )


if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    summarize_table(Client(cluster))
