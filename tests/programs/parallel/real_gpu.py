"""Work for a real GPU. The first argument names the scenario."""

import ctypes
import os
import sys
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

DEVICE_MAP = 2
FLOAT32 = 7

# Spins until the word that it is given is not zero. The driver compiles it.
SPIN = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 flag)
{
    .reg .pred %waiting;
    .reg .b32 %value;
    .reg .b64 %address;
    ld.param.u64 %address, [flag];
AGAIN:
    ld.volatile.u32 %value, [%address];
    setp.eq.u32 %waiting, %value, 0;
    @%waiting bra AGAIN;
    ret;
}
"""


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


def driver(name, *arguments):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert result == 0, f"{name} returned {result}"


def synchronize(calls, context):
    driver("cuCtxSetCurrent", context)
    assert calls.wait_for_stream() == 0


def free(calls, context, memory):
    driver("cuCtxSetCurrent", context)
    assert calls.free_memory(memory) == 0


def spinning_kernel(library):
    """Launches at the first line of input, and tells the kernel to stop at the second."""
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    calls = ctypes.CDLL(library)
    context, module, kernel, flag = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    memory, device_flag = c_uint64(), c_uint64()
    driver("cuInit", 0)
    driver("cuDevicePrimaryCtxRetain", byref(context), 0)
    driver("cuCtxSetCurrent", context)
    driver("cuModuleLoadData", byref(module), SPIN)
    driver("cuModuleGetFunction", byref(kernel), module, b"spin")
    driver("cuMemAlloc_v2", byref(memory), c_size_t(1 << 24))
    driver("cuMemHostAlloc", byref(flag), c_size_t(4), DEVICE_MAP)
    driver("cuMemHostGetDevicePointer_v2", byref(device_flag), flag, 0)
    stop = ctypes.c_uint32.from_address(flag.value)
    stop.value = 0
    print("ready")
    input()
    parameters = (c_void_p * 1)(ctypes.addressof(device_flag))
    driver("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    threads = [
        threading.Thread(target=synchronize, args=(calls, context)),
        threading.Thread(target=free, args=(calls, context, memory)),
    ]
    for thread in threads:
        thread.start()
    print("launched")
    input()
    stop.value = 1
    for thread in threads:
        thread.join()
    print("finished")
    input()


def nccl_crossed(library):
    """Two ranks agree on three collectives. Then each waits on another communicator."""
    nccl = ctypes.CDLL(library)
    pipes = [os.pipe() for _ in range(2)]
    rank = 0 if os.fork() else 1  # before CUDA starts, which a fork does not survive
    context, memory = c_void_p(), c_uint64()
    driver("cuInit", 0)
    driver("cuDevicePrimaryCtxRetain", byref(context), rank)
    driver("cuCtxSetCurrent", context)
    driver("cuMemAlloc_v2", byref(memory), c_size_t(4096))

    def connect(reader, writer):
        comm, identity = c_void_p(), UniqueId()
        if rank == 0:
            assert nccl.ncclGetUniqueId(byref(identity)) == 0
            os.write(writer, bytes(identity))
        else:
            identity = UniqueId.from_buffer_copy(os.read(reader, 128))
        assert nccl.ncclCommInitRank(byref(comm), 2, identity, rank) == 0
        return comm

    def all_reduce(comm):
        assert nccl.ncclAllReduce(memory, memory, c_size_t(1024), FLOAT32, 0, comm, None) == 0

    first, second = (connect(*pipe) for pipe in pipes)
    for comm in (first, second, first):
        all_reduce(comm)
        driver("cuStreamSynchronize", None)
    all_reduce(second if rank else first)
    os.write(1, b"ready\n")
    driver("cuStreamSynchronize", None)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
