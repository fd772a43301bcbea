"""Work for a real GPU. The argument names the scenario."""

import ctypes
import sys
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

DEVICE_MAP = 2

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


def driver(name, *arguments):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert result == 0, f"{name} returned {result}"


def synchronize(context):
    driver("cuCtxSetCurrent", context)
    driver("cuStreamSynchronize", None)


def free(context, memory):
    driver("cuCtxSetCurrent", context)
    driver("cuMemFree_v2", memory)


def spinning_kernel():
    """Launches at the first line of input, and tells the kernel to stop at the second."""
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
        threading.Thread(target=synchronize, args=(context,)),
        threading.Thread(target=free, args=(context, memory)),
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


def training():
    import torch

    model = torch.nn.Linear(4096, 4096).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-6)
    for step in range(sys.maxsize):
        loss = model(torch.randn(4096, 4096, device="cuda")).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        if step == 3:
            print("ready")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
