"""Jobs on the stand-in CUDA driver and NCCL: on_stand_ins.py SCENARIO RANKS.

Each rank loads the libraries at the first line of input, and starts work at the second.
With STAND_IN_UNLAUNCHED set, the ranks get none of a launcher's variables.
"""

import ctypes
import os
import queue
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


def connect(name=b"x", ranks=None, place=None):
    comm, place = c_void_p(), rank if place is None else place
    nccl.ncclCommInitRank(byref(comm), ranks or size, UniqueId(name * 120), place)
    return comm


def all_reduce(comm, times=1, elements=1024):
    for _ in range(times):
        nccl.ncclAllReduce(None, None, c_size_t(elements), FLOAT32, 0, comm, STREAM)


def start_kernel():
    cuda.stand_in_kernel(1)
    say("ready")


def read_loss():
    cudart.cudaStreamSynchronize(STREAM)


def watchdog(comm):
    nccl.ncclCommAbort(comm)


def abort_never_returns():
    comm = connect()
    all_reduce(comm, 5 if rank == 0 else 4)
    start_kernel()
    if rank == 0:
        threading.Thread(target=watchdog, args=(comm,), name="watchdog").start()
        read_loss()


def abort_joins_its_proxy():
    comm = connect()
    nccl.stand_in_proxy_buffers(comm)
    start_kernel()
    watchdog(comm)


def item():
    start_kernel()
    cudart.cudaMemcpyAsync(None, None, c_size_t(4), 2, STREAM)


def full_launch_queue():
    start_kernel()
    cudart.cudaLaunchKernel()


def launch_after_a_synchronize():
    """The call that the probes saw begin is not the one that the thread stays in."""
    read_loss()
    full_launch_queue()


def training(comm=None):
    """Healthy, though nearly every sample finds it in the same call, with the same locals."""
    cuda.stand_in_kernel_time(200)
    say("ready")
    count = c_size_t(1024)
    while True:
        if comm:
            nccl.ncclAllReduce(None, None, count, FLOAT32, 0, comm, STREAM)
        cudart.cudaLaunchKernel()
        read_loss()


def distributed_training():
    training(connect())


def item_beside_collectives():
    """Another thread keeps NCCL's counters moving."""
    comm = connect()

    def report_health():
        while True:
            all_reduce(comm)
            time.sleep(0.1)

    threading.Thread(target=report_health).start()
    item()


def never_arrives():
    """Rank 1 waits for a batch that nobody will bring."""
    all_reduce(connect(), 7 if rank == 1 else 8)
    start_kernel()
    next_batch() if rank == 1 else read_loss()


def other_operation():
    comm = connect()
    all_reduce(comm, 3 if rank == 1 else 4)
    if rank == 1:
        nccl.ncclAllGather(None, None, c_size_t(1024), FLOAT32, comm, STREAM)
    start_kernel()
    read_loss()


def other_order():
    first, second = connect(b"a"), connect(b"b")
    all_reduce(second if rank == 1 else first)
    start_kernel()
    read_loss()


def next_batch():
    queue.Queue().get()


def several_communicators():
    """Of which only the first two can be compared. A forked child inherits them all."""
    world, pair, captured = connect(), connect(b"p", 2, rank % 2), connect(b"g")
    all_reduce(world, 3)
    nccl.ncclAllGather(None, None, c_size_t(8), FLOAT32, world, STREAM)
    all_reduce(pair, 2)
    nccl.stand_in_capture(captured)
    connect(b"s", 1, 0), connect(b"d", 2, 0), connect(b"d", 2, 1)
    nccl.ncclCommAbort(connect(b"a"))
    if os.fork():
        say("ready")
    next_batch()


def damaged_communicator():
    ctypes.memset(connect(), 0xFF, 8)
    say("ready")
    next_batch()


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


def variables(rank, count):
    own = {"STAND_IN_RANK": str(rank)}
    if "STAND_IN_UNLAUNCHED" in os.environ:
        return own
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    return own | sizes | {"RANK": str(rank), "MASTER_PORT": str(os.getpid())}


def launch(count):
    ranks = [
        subprocess.Popen(
            [sys.executable, *sys.argv],
            env=os.environ | variables(n, count),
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


if "STAND_IN_RANK" in os.environ:
    rank, size = int(os.environ["STAND_IN_RANK"]), int(sys.argv[2])
    say("started")
    input()
    cuda, cudart, nccl = map(ctypes.CDLL, ("libcuda.so.1", "libcudart.so.12", "libnccl.so.2"))
    cuda.cuInit(0)
    say("loaded")
    input()
    globals()[sys.argv[1]]()
else:
    launch(int(sys.argv[2]))
