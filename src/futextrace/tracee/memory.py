"""Bounded, read-only access to another process's memory."""

import ctypes
import os

MAX_READ = 1 << 24  # lengths often come from the target, which may be corrupt


class UnreadableMemory(Exception):
    """The address is not mapped, the process has gone, or the read is not allowed."""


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


class Memory:
    """Uses process_vm_readv, which unlike /proc/PID/mem never touches device mappings."""

    def __init__(self, tid: int) -> None:
        self.tid = tid  # any live thread: the main one may have exited

    def read_some(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, ending where the mapped memory does."""
        if not (0 < address < 1 << 64 and 0 <= size <= MAX_READ):
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        buffer = ctypes.create_string_buffer(size)
        local = IoVector(ctypes.addressof(buffer), size)
        count = _process_vm_readv(self.tid, local, 1, IoVector(address, size), 1, 0)
        if count < 0:
            raise UnreadableMemory(f"{address:#x}: {os.strerror(ctypes.get_errno())}")
        return buffer.raw[:count]

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        return data

    def u32(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def i32(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little", signed=True)

    def u64(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def c_string(self, address: int, limit: int = 256) -> str:
        return self.read_some(address, limit).partition(b"\0")[0].decode(errors="replace")
