"""One rank of an mpi4py job that passes pickled objects. The argument names the scenario."""

import os
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD


def collect_result():
    return world.recv(source=1, tag=4)


def await_settings():
    return world.bcast(None, root=0)


def average(value):
    return world.allreduce(value) / world.size


world.barrier()
os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
if sys.argv[1] == "loop":
    while True:
        average(1.0)
elif world.rank == 0:
    collect_result()
else:
    await_settings()
