"""The memory of a running process."""

import ctypes
import os

from futextrace.tracee.memory import MAX_READ, Memory, UnreadableMemory


class IoVector(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("length", ctypes.c_size_t))


_process_vm_readv = ctypes.CDLL(None, use_errno=True).process_vm_readv
_process_vm_readv.restype = ctypes.c_ssize_t
_process_vm_readv.argtypes = (
    ctypes.c_int,
    ctypes.POINTER(IoVector),
    ctypes.c_ulong,
    ctypes.POINTER(IoVector),
    ctypes.c_ulong,
    ctypes.c_ulong,
)


class LiveMemory(Memory):
    """Uses process_vm_readv, which unlike /proc/PID/mem never touches device mappings."""

    def read_some(self, address: int, size: int) -> bytes:
        if not (0 < address < 1 << 64 and 0 <= size <= MAX_READ):
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        buffer = ctypes.create_string_buffer(size)
        local = IoVector(ctypes.addressof(buffer), size)
        count = _process_vm_readv(self.tid, local, 1, IoVector(address, size), 1, 0)
        if count < 0:
            raise UnreadableMemory(f"{address:#x}: {os.strerror(ctypes.get_errno())}")
        return buffer.raw[:count]
