"""Bounded, read-only access to another process's memory."""

from abc import ABC, abstractmethod

MAX_READ = 1 << 24  # lengths often come from the target, which may be corrupt


class UnreadableMemory(Exception):
    """The address is not mapped, the process has gone, or the read is not allowed."""


class Memory(ABC):
    def __init__(self, tid: int) -> None:
        self.tid = tid  # any live thread of the process: the main one may have exited

    @abstractmethod
    def read_some(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, ending where the mapped memory does. Raises UnreadableMemory."""

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        return data

    def read_page(self, address: int, size: int) -> bytes:
        """As `read`, for a caller to whom an inaccessible page is the same as a page of zeros."""
        return self.read(address, size)

    def u32(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def i32(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little", signed=True)

    def u64(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def c_string(self, address: int, limit: int = 256) -> str:
        return self.read_some(address, limit).partition(b"\0")[0].decode(errors="replace")
