"""Breakpoints in chosen processes' libraries, with no tracefs."""

import errno
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from futextrace.record.ebpf import syscalls
from futextrace.record.ebpf.loader import Loader, load_program
from futextrace.record.ebpf.maps import Map

_Place = tuple[int, int, str, int, bool]  # device, inode, function, offset, returning


class Uprobes:
    """One file of probes/, whose functions can be attached to places in mapped files."""

    def __init__(self, loader: Loader, source: str, maps: Mapping[str, Map]) -> None:
        self._code = loader.link(source, maps)
        self._batched = can_attach_in_batches()
        self._programs: dict[str, int] = {}
        self._links: dict[int, list[int]] = {}
        self._places: dict[int, set[_Place]] = {}
        # Closing a link waits for the kernel's grace periods, which must not stall the recorder.
        self._closer = ThreadPoolExecutor(8, "detach")

    def attach(
        self, pid: int, fd: int, function: str, cookies: Mapping[int, int], returning: bool = False
    ) -> None:
        """Run `function` when a thread of `pid` reaches one of the file offsets in `cookies`."""
        file = os.fstat(fd)
        places = self._places.setdefault(pid, set())
        links = self._links.setdefault(pid, [])

        def place(offset: int) -> _Place:
            return file.st_dev, file.st_ino, function, offset, returning

        new = {offset: value for offset, value in cookies.items() if place(offset) not in places}
        if not new:
            return
        program, path = self._program(function), f"/proc/self/fd/{fd}"
        if self._batched:
            links.append(syscalls.attach_uprobes(program, pid, path, new, returning))
            places.update(map(place, new))
            return
        for offset, value in new.items():
            links.append(syscalls.attach_uprobe(program, pid, path, offset, value, returning))
            places.add(place(offset))

    def _program(self, function: str) -> int:
        if function not in self._programs:
            attach_type = syscalls.UPROBE_MULTI if self._batched else 0
            code = self._code[function]
            self._programs[function] = load_program(function, code, syscalls.KPROBE, attach_type)
        return self._programs[function]

    def forget(self, pid: int) -> None:
        """Detach from a process."""
        self._places.pop(pid, None)
        self._close_later(self._links.pop(pid, ()))

    def _close_later(self, descriptors: Iterable[int]) -> None:
        for fd in descriptors:
            self._closer.submit(os.close, fd)

    def close(self) -> None:
        for pid in list(self._links):
            self.forget(pid)
        self._close_later(self._programs.values())
        self._programs.clear()
        self._closer.shutdown()


def can_attach_in_batches() -> bool:
    """Whether the kernel has multi-uprobe links that cover every thread of a process.

    The first ones covered a single thread. The fix also made a negative pid EINVAL, and that is
    checked before the path, which here is a folder: EBADF.
    """
    return_zero = bytes.fromhex("b700000000000000 9500000000000000")
    try:
        program = load_program("feature", return_zero, syscalls.KPROBE, syscalls.UPROBE_MULTI)
    except OSError:
        return False

    def error_for(pid: int) -> int | None:
        try:
            os.close(syscalls.attach_uprobes(program, pid, "/", {0: 0}, False))
        except OSError as error:
            return error.errno
        return None

    try:
        return (error_for(0), error_for(-1)) == (errno.EBADF, errno.EINVAL)
    finally:
        os.close(program)
