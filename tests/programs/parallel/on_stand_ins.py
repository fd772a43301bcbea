"""Jobs on the stand-in CUDA driver and NCCL: on_stand_ins.py SCENARIO RANKS.

Each rank loads the libraries at the first line of input, and starts work at the second.
"""

import ctypes
import os
import subprocess
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p

FLOAT32 = 7
STREAM = c_void_p(0x5EED)


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


def say(word):
    os.write(1, f"{word} {rank} {os.getpid()}\n".encode())


def connect():
    comm = c_void_p()
    nccl.ncclCommInitRank(byref(comm), size, UniqueId(b"x" * 120), rank)
    return comm


def all_reduce(comm, times=1, elements=1024):
    for _ in range(times):
        nccl.ncclAllReduce(None, None, c_size_t(elements), FLOAT32, 0, comm, STREAM)


def start_kernel():
    cuda.stand_in_kernel(1)
    say("ready")


def read_loss():
    cuda.cuStreamSynchronize(STREAM)


def watchdog(comm):
    nccl.ncclCommAbort(comm)


def abort_never_returns():
    comm = connect()
    all_reduce(comm, 5 if rank == 0 else 4)
    start_kernel()
    if rank == 0:
        threading.Thread(target=watchdog, args=(comm,), name="watchdog").start()
        read_loss()


def long_kernel():
    """The other ranks finish; rank 0's kernel ends at the next line of input."""
    all_reduce(connect(), 5)
    start_kernel()
    if rank == 0:
        threading.Thread(target=lambda: (input(), cuda.stand_in_kernel(0))).start()
        cuda.cuCtxSynchronize()
        say("finished")
        input()


def different_collectives():
    comm, part = connect(), c_void_p()
    nccl.ncclCommSplit(comm, 0, rank, byref(part), None)
    all_reduce(part, 3)
    if rank == 1:
        nccl.ncclAllGather(None, None, c_size_t(1024), FLOAT32, part, STREAM)
    all_reduce(part, 2)
    start_kernel()
    read_loss()


def left_early():
    all_reduce(connect(), 3 if rank == 1 else 4)
    start_kernel()
    if rank != 1:
        read_loss()


def save_checkpoint():
    with open(os.devnull, "wb", buffering=0) as file:
        while True:
            file.write(bytes(100))
            time.sleep(0.01)


def straggler():
    all_reduce(connect(), 3 if rank == 1 else 4)
    start_kernel()
    save_checkpoint() if rank == 1 else read_loss()


def needs_the_gil():
    while True:
        time.sleep(0.01)


def holds_locks():
    """One thread has the driver's mutex and the GIL; the others want one each."""
    start_kernel()
    threading.Thread(target=needs_the_gil).start()
    libc, thread = ctypes.PyDLL(None), c_void_p()
    libc.pthread_create(byref(thread), None, nccl.stand_in_allocator, None)
    ctypes.PyDLL("libcuda.so.1").cuMemFree_v2(c_size_t(0x1000))


def launch(count):
    ranks = [
        subprocess.Popen(
            [sys.executable, *sys.argv],
            env={
                **os.environ,
                "RANK": str(n),
                "WORLD_SIZE": str(count),
                "LOCAL_WORLD_SIZE": str(count),
                "MASTER_PORT": str(os.getpid()),
            },
            stdin=subprocess.PIPE,
            bufsize=0,
        )
        for n in range(count)
    ]
    for process in ranks:
        threading.Thread(target=process.wait).start()
    for line in sys.stdin.buffer:
        for process in ranks:
            if process.returncode is None:
                process.stdin.write(line)


if "RANK" in os.environ:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    say("started")
    input()
    cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
    say("loaded")
    input()
    globals()[sys.argv[1]]()
else:
    launch(int(sys.argv[2]))
