"""The memory of a running process."""

import contextlib
import ctypes
import os
from collections.abc import Iterable, Iterator

from futextrace.tracee.memory import MAX_READ, Memory, UnreadableMemory
from futextrace.tracee.state import Mapping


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

    _file: int | None = None

    @contextlib.contextmanager
    def paging(self, mappings: Iterable[Mapping]) -> Iterator[None]:
        """Read pages through /proc/PID/mem for a while, if the process has no device mapped.

        That is three times as fast. And process_vm_readv pins a page, which gives a forked process
        its own copy: a megabyte for each worker of a pool.
        """
        if not any(_may_be_device(each) for each in mappings if each.inode):
            with contextlib.suppress(OSError):
                self._file = os.open(f"/proc/{self.tid}/mem", os.O_RDONLY | os.O_CLOEXEC)
        try:
            yield
        finally:
            if self._file is not None:
                os.close(self._file)
                self._file = None

    def read_page(self, address: int, size: int) -> bytes:
        if self._file is None:
            return self.read(address, size)
        try:
            page = os.pread(self._file, size, address)
        except (OSError, OverflowError):
            page = b""
        if len(page) < size:
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        return page

    def read_some(self, address: int, size: int) -> bytes:
        if not (0 < address < 1 << 64 and 0 <= size <= MAX_READ):
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        buffer = ctypes.create_string_buffer(size)
        local = IoVector(ctypes.addressof(buffer), size)
        count = _process_vm_readv(self.tid, local, 1, IoVector(address, size), 1, 0)
        if count < 0:
            raise UnreadableMemory(f"{address:#x}: {os.strerror(ctypes.get_errno())}")
        return buffer.raw[:count]


def _may_be_device(mapping: Mapping) -> bool:
    """Device files can be anywhere, but their memory is mapped shared as a rule."""
    path = mapping.path
    if path.startswith(("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")):
        return False
    return mapping.permissions.endswith("w-s") or path.startswith(("/dev/", "/sys/", "anon_inode:"))
