"""Calls NVIDIA's own libcuda and libnccl, whose paths are the arguments.

Without a GPU every call fails at once, but only after the probes have seen it.
"""

import ctypes
import json
import socket
import struct
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

LEGACY_STREAM, PER_THREAD_STREAM = c_void_p(1), c_void_p(2)
PER_THREAD_VARIANT = 2


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


def entry_point(name, flags=0):
    """As the CUDA runtime finds it."""
    address = c_void_p()
    cuda.cuGetProcAddress(name.encode(), byref(address), 11030, c_uint64(flags))
    return ctypes.CFUNCTYPE(ctypes.c_int)(address.value)


def synchronize():
    return entry_point("cuStreamSynchronize")(LEGACY_STREAM)


def synchronize_per_thread():
    return entry_point("cuStreamSynchronize", PER_THREAD_VARIANT)(PER_THREAD_STREAM)


def free():
    return entry_point("cuMemFree")(c_uint64(0))


def launch():
    return entry_point("cuLaunchKernel")(None, 1, 1, 1, 1, 1, 1, 0, PER_THREAD_STREAM, None, None)


def collectives():
    comm, stream = ctypes.create_string_buffer(1 << 23), LEGACY_STREAM
    nccl.ncclAllReduce(None, None, c_size_t(11), 7, 0, comm, stream)
    nccl.ncclAllGather(None, None, c_size_t(12), 6, comm, stream)
    nccl.ncclReduceScatter(None, None, c_size_t(13), 2, 0, comm, stream)
    nccl.ncclBroadcast(None, None, c_size_t(14), 1, 0, comm, stream)
    nccl.ncclReduce(None, None, c_size_t(15), 8, 0, 0, comm, stream)
    nccl.ncclBcast(None, c_size_t(16), 4, 0, comm, stream)
    nccl.ncclSend(None, c_size_t(17), 7, 1, comm, stream)
    nccl.ncclRecv(None, c_size_t(18), 7, 1, comm, stream)
    return ctypes.addressof(comm)


def connect():
    # The rank is out of range, so that with a GPU too it fails before it touches the network.
    return nccl.ncclCommInitRank(byref(c_void_p()), 3, UniqueId(b"x" * 120), 5)


def register():
    """Hands NCCL's RAS code a communicator. The next line has its bytes and that code's place."""
    fields, size, distance = json.loads(input())
    comm = ctypes.create_string_buffer(size)
    for offset, layout, values in fields:
        struct.pack_into(layout, comm, offset, *values)
    loopback = struct.pack("=HH4s", socket.AF_INET, 0, socket.inet_aton("127.0.0.1"))
    address = ctypes.cast(nccl.ncclCommCount, c_void_p).value + distance
    kept.append(comm)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)(comm, ctypes.create_string_buffer(loopback, 256))


kept = []
cuda, nccl = map(ctypes.CDLL, sys.argv[1:])
print("ready")
for line in sys.stdin:
    print(f"{line.strip()}:", globals()[line.strip()]())
