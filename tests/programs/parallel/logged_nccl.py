"""Three ranks whose NCCL Flight Recorders are filled as a pipeline's are, with no GPU.

The argument is nccl_entries.cpp, built. The groups are real ones on gloo, and rank 0 writes torch's
own dump to dump-0.
"""

import ctypes
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path

import torch
import torch.distributed as dist

LIBRARY = Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"
SYMBOLS = subprocess.run(["nm", LIBRARY], capture_output=True, text=True, check=True).stdout
BASE = next(
    int(line.partition("-")[0], 16)
    for line in Path("/proc/self/maps").read_text().splitlines()
    if line.endswith(LIBRARY.name)
)


def address_of(member):
    recorder = r"(?:14FlightRecorder(?:I\w+CUDAEventEE)?|15NCCLTraceBuffer)"
    return BASE + int(re.search(rf"\n(\w+) \w _ZZ?N4c10d{recorder}{member}\n", SYMBOLS)[1], 16)


torch._C._distributed_c10d._dump_nccl_trace()  # makes the recorder
RECORDER = c_void_p.from_address(address_of("3getEvE8instance"))
RECORD = c_void_p(address_of(r"6recordE\w+"))
CAN_RESET = hasattr(torch._C._distributed_c10d, "_reset_fr_recording_nccl")
RETIRE = c_void_p(address_of(rf"9retire_idESt8optionalImE{'S[0-9A-Z]*_' * CAN_RESET}b"))
STAND_IN = ctypes.CDLL(sys.argv[1])
STAND_IN.enqueue.argtypes = (
    *(c_void_p, c_void_p, c_size_t, c_char_p, c_char_p, c_size_t, c_size_t),
    *(c_char_p, c_void_p, c_bool, c_bool),
)
NUMBERS = Counter()


def enqueue(group, title, shape=None, *, done=True, transfer=False, counts=True, event=True):
    NUMBERS[group, transfer] += counts
    tensor = None if shape is None else torch.ones(shape, dtype=torch.bfloat16)
    entry = STAND_IN.enqueue(
        *(RECORD, RECORDER, group, str(group).encode(), (b"default_pg", b"PIPELINE")[group]),
        *(NUMBERS[group, False], NUMBERS[group, True], f"nccl:{title}".encode()),
        *(None if tensor is None else tensor._cdata, event, transfer),
    )
    if done and event:
        STAND_IN.retire(RETIRE, RECORDER, c_size_t(entry), c_bool(CAN_RESET))


def exchange(done):
    """A batch: only the entry that closes it has an event."""
    enqueue(1, "send 0->1", (4, 2), transfer=True, event=False)
    enqueue(1, "recv 0<-1", (4, 3), transfer=True, event=False, counts=False)
    enqueue(1, "coalesced", transfer=True, counts=False, done=done)


def run(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    dist.new_group([0, 2])
    if rank == 0:
        if CAN_RESET:
            for _ in range(7):  # so that the ids and the slots differ
                enqueue(0, "barrier", done=False, counts=False)
            torch._C._distributed_c10d._reset_fr_recording_nccl()
        for step in range(20):
            enqueue(0, "all_reduce", (step + 1, 2))
            exchange(done=True)
        enqueue(0, "all_reduce", (5,), done=False)  # as if captured into a CUDA graph
        enqueue(0, "broadcast", ())
        exchange(done=False)
        enqueue(0, "_all_gather_base", (2, 1, 2, 1, 2), done=False)
        Path("dump-0").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
    os.write(1, f"ready {rank} {os.getpid()}\n".encode())
    signal.pause()


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=run, args=(rank,)) for rank in range(3)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
