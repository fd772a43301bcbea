"""Fits the compiled probes to this kernel, around the maps that they all share."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import layout, programs, records, support, syscalls
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.maps import ARRAY, HASH, Map

_VERIFIER_LOG_BYTES = 1 << 20


@contextlib.contextmanager
def refusal_explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = support.REFUSED if error.errno == errno.EPERM else support.TOO_OLD
        raise ProbesUnavailable(f"The kernel refused {what}: {error.strerror}.", remedy) from error


class Loader(records.Decoder):
    def __init__(self, types: KernelTypes, entries: int) -> None:
        super().__init__()
        self.entries = entries
        self._offsets = layout.member_offsets(layout.current(), types.offsets)
        self._offsets["SIZE_UPID"] = types.size("upid")
        with contextlib.ExitStack() as stack:
            self.shared = Map(ARRAY, "I", records.SHARED, 1)
            stack.callback(self.shared.close)
            self.threads = Map(HASH, "Q", records.THREAD, entries)
            stack.callback(self.threads.close)
            self._filter = Map(ARRAY, "I", "I", 1 << records.FILTER_BITS)
            stack.callback(self._filter.close)
            self.close = stack.pop_all().close

    def link(self, source: str, maps: Mapping[str, Map], **settings: int) -> dict[str, bytes]:
        """The functions of a file of probes/, ready to load."""
        tables = {"SHARED": self.shared, "THREADS": self.threads, "FILTER": self._filter, **maps}
        values = self._offsets | settings | {name: table.fd for name, table in tables.items()}
        return programs.Program(source).link(values)


def load_program(name: str, code: bytes, kind: int, attach_type: int = 0, target: int = 0) -> int:
    """Returns the program's descriptor. `target` is the BTF id of a function, for fexit."""
    instructions, licence = syscalls.buffer(code), syscalls.buffer(b"GPL")

    def load(log: syscalls.Buffer | None) -> int:
        logging: tuple[int | syscalls.Buffer, ...] = (1, len(log), log) if log else (0, 0, 0)
        return syscalls.bpf(
            syscalls.PROG_LOAD,
            "IIQQIIQ8x15sx4xI36xI",
            *(kind, len(code) // 8, instructions, licence, *logging),
            *(f"ftx_{name}".encode(), attach_type, target),
        )

    try:
        return load(None)
    except OSError as error:
        log = syscalls.buffer(_VERIFIER_LOG_BYTES)
        with contextlib.suppress(OSError):
            os.close(load(log))
        # The verifier's reason comes just before its statistics.
        reason = " / ".join(log.value.decode(errors="replace").splitlines()[-3:-1])
        raise OSError(error.errno, f"{name}: {reason or error.strerror}") from None
