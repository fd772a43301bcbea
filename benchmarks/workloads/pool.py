"""A multiprocessing pool: pool.py idle|busy WORKERS

Every worker inherits two pipes for each one that was forked before it.
"""

import multiprocessing
import os
import resource
import sys
import time


def square_sum(count):
    return sum(n * n for n in range(count))


def main(mode, workers):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.nice(19)  # the recorder gets a CPU when it wants one, as on a machine with room for the pool
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        pool.map(square_sum, [10] * workers, chunksize=1)
        print("ready", flush=True)
        while mode == "busy":
            pool.map(square_sum, [200_000] * 4 * workers, chunksize=1)
        time.sleep(1e6)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
