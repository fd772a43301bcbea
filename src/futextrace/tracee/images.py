"""Binaries as they lie in a process's memory."""

import contextlib
import ctypes
import errno
import os

from futextrace.tracee import arch
from futextrace.tracee.elf import MAGIC
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping

PAGE = 4096
_IMAGE_END = 16 << 20
_MAX_IMAGE = 96 << 20
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
_MFD_CLOEXEC = 1


def first_page(process: Process, mapping: Mapping) -> tuple[int, bytes]:
    """Where the mapped file's start is loaded, and the page there. Raises OSError."""
    starts = [m for m in _parts(process, mapping) if m.offset == 0 and m.start <= mapping.start]
    with contextlib.suppress(UnreadableMemory):
        if starts:
            return starts[-1].start, process.memory.read(starts[-1].start, PAGE)
    raise OSError(errno.ENOEXEC, "its start is not in memory", mapping.path)


def copy_image(process: Process, mapping: Mapping) -> int:
    """Rebuild a file that cannot be opened from memory, which has its exports and unwind tables."""
    base, header = first_page(process, mapping)
    if not header.startswith(MAGIC):  # a just-in-time compiler's code, say
        raise OSError(errno.ENOEXEC, "not an ELF file", mapping.path)
    fd = _memory_file()
    try:
        room = _MAX_IMAGE
        parts = [part for part in _parts(process, mapping) if part.start >= base][:16]
        # Segments can share a page of the file; the later, relocated copy must not win.
        for part in reversed(parts):
            size = part.end - part.start
            # The tables lie at the ends of segments, and the middle can be gigabytes of GPU code.
            for skip in {0, max(0, size - _IMAGE_END)}:
                with contextlib.suppress(UnreadableMemory, OverflowError):
                    data = process.memory.read_some(part.start + skip, min(size, _IMAGE_END, room))
                    room -= os.pwrite(fd, data, part.offset + skip)
        # Section headers are not loaded, so the copy must not claim to have any.
        os.pwrite(fd, header[:40] + bytes(8) + header[48:60] + bytes(4) + header[64:], 0)
    except OSError:
        os.close(fd)
        raise
    return fd


def _memory_file() -> int:
    """Pythons built for an old glibc, as conda's are, have no os.memfd_create."""
    libc = ctypes.CDLL(None, use_errno=True)
    fd: int = libc.syscall(_MEMFD_CREATE[arch.current().name], b"image", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _parts(process: Process, mapping: Mapping) -> list[Mapping]:
    return [
        part
        for part in process.mappings
        if part.inode == mapping.inode and part.path == mapping.path and part.permissions[0] == "r"
    ]
