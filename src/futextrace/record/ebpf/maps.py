"""Kernel maps, whose keys and values are tuples laid out by `struct` formats."""

import contextlib
import errno
import os
from struct import Struct, unpack_from

from futextrace.record.ebpf import syscalls
from futextrace.record.ebpf.syscalls import buffer

HASH, ARRAY, PERCPU_ARRAY, LRU_HASH, RING = 1, 2, 6, 9, 27

Row = tuple[int, ...]

_BATCH = 1024


class Map:
    def __init__(self, kind: int, key: str, value: str, entries: int) -> None:
        self._key, self._value = Struct(key), Struct(value)
        self.entries = entries
        self.fd = syscalls.bpf(
            syscalls.MAP_CREATE, "IIII", kind, self._key.size, self._value.size, entries
        )

    def get(self, key: Row) -> Row:
        value = buffer(self._value.size)
        syscalls.bpf(syscalls.MAP_LOOKUP, "IQQ", self.fd, buffer(self._key.pack(*key)), value)
        return self._value.unpack(value)

    def set(self, key: Row, value: Row) -> None:
        packed = buffer(self._key.pack(*key)), buffer(self._value.pack(*value))
        syscalls.bpf(syscalls.MAP_UPDATE, "IQQ", self.fd, *packed)

    def delete(self, key: Row) -> None:
        with contextlib.suppress(FileNotFoundError):
            syscalls.bpf(syscalls.MAP_DELETE, "IQ", self.fd, buffer(self._key.pack(*key)))

    def items(self) -> dict[Row, Row]:
        """Every entry of a hash map."""
        keys, values = buffer(_BATCH * self._key.size), buffer(_BATCH * self._value.size)
        position = buffer(8)
        found: dict[Row, Row] = {}
        start: int | syscalls.Buffer = 0
        more = True
        while more:
            request = syscalls.attributes("QQQQII", start, position, keys, values, _BATCH, self.fd)
            try:
                syscalls.bpf_with(syscalls.MAP_LOOKUP_BATCH, request)
            except OSError as error:
                if error.errno != errno.ENOENT:
                    raise
                more = False
            (count,) = unpack_from("I", request, 32)
            found.update(
                zip(
                    self._key.iter_unpack(memoryview(keys)[: count * self._key.size]),
                    self._value.iter_unpack(memoryview(values)[: count * self._value.size]),
                    strict=True,
                )
            )
            start = position
        return found

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


class Changes:
    """Reads a hash map, and tells which entries differ from the read before."""

    def __init__(self, table: Map) -> None:
        self._table = table
        self.known: dict[Row, Row] = {}

    def read(self) -> dict[Row, Row]:
        before, self.known = self.known, self._table.items()
        return {key: value for key, value in self.known.items() if before.get(key) != value}

    def delete(self, keys: list[Row]) -> None:
        for key in keys:
            self._table.delete(key)
            self.known.pop(key, None)
