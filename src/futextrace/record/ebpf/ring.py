"""The ring buffer, read through libbpf."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

from futextrace.record.ebpf.libbpf import function
from futextrace.record.ebpf.maps import RING, Map

_MOST_RECORDS = 50_000  # in one read, so that a job that outruns us cannot hold up the recorder
_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class Ring(Map):
    def __init__(self, size: int) -> None:
        new = function("ring_buffer__new", c_void_p, c_int, _Callback, c_void_p, c_void_p)
        self._consume = function("ring_buffer__consume", c_int, c_void_p)
        self._free = function("ring_buffer__free", None, c_void_p)
        super().__init__(RING, "", "", size)
        self._records: list[bytes] = []
        self._callback = _Callback(self._take)
        self._reader = new(self.fd, self._callback, None, None)
        if not self._reader:
            super().close()
            raise OSError(ctypes.get_errno(), "cannot map the ring buffer")

    def _take(self, _context: int, address: int, size: int) -> int:
        self._records.append(ctypes.string_at(address, size))
        return 0 if len(self._records) < _MOST_RECORDS else -1

    def read(self) -> list[bytes]:
        if self._reader:
            self._consume(self._reader)
        records, self._records = self._records, []
        return records

    def close(self) -> None:
        if self._reader:
            self._free(self._reader)
            self._reader = None
        super().close()
