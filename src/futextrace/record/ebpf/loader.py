"""Compiles the files of probes/ for this kernel, around the maps that they all share."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import compiler, layout, records, support, syscalls
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.maps import ARRAY, HASH, Map

_VERIFIER_LOG_BYTES = 1 << 20
_FILTER_BITS = 16


@contextlib.contextmanager
def refusal_explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = support.REFUSED if error.errno == errno.EPERM else support.TOO_OLD
        raise ProbesUnavailable(f"The kernel refused {what}: {error.strerror}.", remedy) from error


class Loader(records.Decoder):
    def __init__(self, entries: int) -> None:
        super().__init__()
        self.entries = entries
        with contextlib.ExitStack() as stack:
            self.types = stack.enter_context(contextlib.closing(KernelTypes()))
            self._defines = {
                **records.DEFINES,
                **layout.offset_defines(layout.current(), self.types.offsets),
                "FILTER_BITS": _FILTER_BITS,
                "SIZE_UPID": self.types.size("upid"),
            }
            self.shared = Map(ARRAY, "I", records.SHARED, 1)
            stack.callback(self.shared.close)
            self.threads = Map(HASH, "Q", records.THREAD, entries)
            stack.callback(self.threads.close)
            self._filter = Map(ARRAY, "I", "I", 1 << _FILTER_BITS)
            stack.callback(self._filter.close)
            self.close = stack.pop_all().close

    def compile(
        self, source: str, maps: Mapping[str, Map], defines: Mapping[str, int] | None = None
    ) -> dict[str, bytes]:
        tables = {"SHARED": self.shared, "THREADS": self.threads, "FILTER": self._filter, **maps}
        descriptors = {name: table.fd for name, table in tables.items()}
        return compiler.compile_source(source, {**self._defines, **descriptors, **(defines or {})})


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
