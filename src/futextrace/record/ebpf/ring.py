"""The ring buffer, read from its shared pages as the kernel's ringbuf.rst lays them out."""

import contextlib
import ctypes
import threading
from ctypes import c_uint32, c_uint64
from mmap import PAGESIZE, PROT_READ, PROT_WRITE

from futextrace.record.ebpf import syscalls
from futextrace.record.ebpf.maps import RING, Map

_MOST_RECORDS = 50_000  # in one read, so that a job that outruns us cannot hold up the recorder
_HEADER_BYTES = 8
_BUSY, _DISCARDED = 1 << 31, 1 << 30  # beside a record's length


class Ring(Map):
    def __init__(self, size: int) -> None:
        super().__init__(RING, "", "", size)
        with contextlib.ExitStack() as stack:
            stack.callback(super().close)

            def mapped(offset: int, length: int, protection: int) -> int:
                address = syscalls.map_memory(self.fd, offset, length, protection)
                stack.callback(syscalls.unmap_memory, address, length)
                return address

            self._consumed = c_uint64.from_address(mapped(0, PAGESIZE, PROT_READ | PROT_WRITE))
            # The data is mapped twice in a row, so a record that wraps is in one piece.
            producer_page = mapped(PAGESIZE, PAGESIZE + 2 * size, PROT_READ)
            self._produced = c_uint64.from_address(producer_page)
            self._data = producer_page + PAGESIZE
            self._release = stack.pop_all().close
        self._lock = threading.Lock()

    def read(self) -> list[bytes]:
        if self.fd < 0:
            return []
        position, places = self._finished()
        self._fence()
        records = [ctypes.string_at(*place) for place in places]
        self._fence()
        self._consumed.value = position
        return records

    def _finished(self) -> tuple[int, list[tuple[int, int]]]:
        """Where the finished records end, and the address and length of each."""
        position, end = self._consumed.value, self._produced.value
        self._fence()
        places: list[tuple[int, int]] = []
        while position < end and len(places) < _MOST_RECORDS:
            header = self._data + position % self.entries
            word = c_uint32.from_address(header).value
            if word & _BUSY:
                break
            length = word & ~_DISCARDED
            if not word & _DISCARDED:
                places.append((header + _HEADER_BYTES, length))
            position += (_HEADER_BYTES + length + 7) & ~7
        return position, places

    def _fence(self) -> None:
        """aarch64 reorders reads, but not across a release that an acquire follows."""
        for _ in range(2):
            with self._lock:
                pass

    def close(self) -> None:
        self._release()
