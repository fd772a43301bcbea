"""The ring buffer, read through the libbpf that BCC links."""

import ctypes

from futextrace.record.ebpf import bcc_library
from futextrace.record.ebpf.maps import RING, Map

_MOST_RECORDS = 50_000  # in one read, so that a job that outruns us cannot hold up the recorder
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)


class Ring(Map):
    def __init__(self, size: int) -> None:
        super().__init__(RING, "", "", size)
        self._records: list[bytes] = []
        self._library = bcc_library.load().libbcc.lib
        self._callback = _Callback(self._take)
        self._reader = self._library.bpf_new_ringbuf(self.fd, self._callback, None)
        if not self._reader:
            super().close()
            raise OSError(ctypes.get_errno(), "cannot map the ring buffer")

    def _take(self, _context: int, address: int, size: int) -> int:
        self._records.append(ctypes.string_at(address, size))
        return 0 if len(self._records) < _MOST_RECORDS else -1

    def read(self) -> list[bytes]:
        self._library.bpf_consume_ringbuf(self._reader)
        records, self._records = self._records, []
        return records

    def close(self) -> None:
        if self._reader:
            self._library.bpf_free_ringbuf(self._reader)
            self._reader = None
        super().close()
