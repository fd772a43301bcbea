"""The bpf and perf_event_open system calls.

BCC's own attach calls need tracefs to undo and print to standard error. Everything here is held
by a descriptor alone, so the kernel removes it however futextrace ends.
"""

import ctypes
import mmap
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from futextrace.record.ebpf import layout

# Commands.
MAP_CREATE, MAP_LOOKUP, MAP_UPDATE, MAP_DELETE, PROG_LOAD = 0, 1, 2, 3, 5
_TEST_RUN, _RAW_TRACEPOINT_OPEN, MAP_LOOKUP_BATCH, _LINK_CREATE = 10, 17, 24, 28
# Program types.
KPROBE, RAW_TRACEPOINT, TRACING = 2, 17, 26
# Attach types.
FEXIT, _PERF_EVENT, UPROBE_MULTI = 25, 41, 48

_PERF_FLAG_FD_CLOEXEC = 8
_libc = ctypes.CDLL(None, use_errno=True)
_mmap = _libc.mmap
_mmap.restype = ctypes.c_long
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)

Buffer = ctypes.Array[ctypes.c_char]


def buffer(content: bytes | int) -> Buffer:
    return ctypes.create_string_buffer(content)


def _call(name: str, *arguments: int) -> int:
    number = layout.current().own_syscalls[name]
    result: int = _libc.syscall(*(ctypes.c_long(value) for value in (number, *arguments)))
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return result


def attributes(shape: str, *fields: int | bytes | Buffer) -> Buffer:
    """A C struct. A buffer stands for its address, so the caller must keep it alive."""
    values = [ctypes.addressof(f) if isinstance(f, ctypes.Array) else f for f in fields]
    packed = struct.pack(shape, *values)
    return ctypes.create_string_buffer(packed, len(packed))


def bpf_with(command: int, request: Buffer) -> int:
    return _call("bpf", command, ctypes.addressof(request), len(request))


def bpf(command: int, shape: str, *fields: int | bytes | Buffer) -> int:
    return bpf_with(command, attributes(shape, *fields))


def map_memory(fd: int, offset: int, size: int, protection: int) -> int:
    """Returns the address. Python's own mmap would keep a second descriptor."""
    address: int = _mmap(None, size, protection, mmap.MAP_SHARED, fd, offset)
    if address == -1:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return address


def unmap_memory(address: int, size: int) -> None:
    _libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))


def run_once(program: int, argument: int = 0) -> int:
    """Run a raw tracepoint program in this thread, and return its result."""
    context = attributes("Q", argument)
    request = attributes("II32xI4xQ24x", program, 0, len(context), context)
    bpf_with(_TEST_RUN, request)
    return int(struct.unpack_from("I", request, 4)[0])


def attach_tracepoint(program: int, name: str) -> int:
    return bpf(_RAW_TRACEPOINT_OPEN, "QI", buffer(name.encode()), program)


def attach_fexit(program: int) -> int:
    return bpf(_RAW_TRACEPOINT_OPEN, "QI", 0, program)


def attach_kprobe(program: int, function: str, returning: bool) -> int:
    return _attach_event(program, "kprobe", function, 0, -1, 0, returning)


def attach_uprobe(
    program: int, pid: int, path: str, offset: int, cookie: int, returning: bool
) -> int:
    return _attach_event(program, "uprobe", path, offset, pid, cookie, returning)


def attach_uprobes(
    program: int, pid: int, path: str, cookies: Mapping[int, int], returning: bool
) -> int:
    """One link for many offsets of a file. The program must be loaded for UPROBE_MULTI."""
    shape = f"{len(cookies)}Q"
    offsets, values = attributes(shape, *cookies), attributes(shape, *cookies.values())
    where = (buffer(os.fsencode(path)), offsets, 0, values, len(cookies), returning, pid)
    return bpf(_LINK_CREATE, "IIIIQQQQIIi", program, 0, UPROBE_MULTI, 0, *where)


def _attach_event(
    program: int, source: str, name: str, offset: int, pid: int, cookie: int, returning: bool
) -> int:
    device = Path("/sys/bus/event_source/devices", source)
    kind = int((device / "type").read_text())
    return_bit = int((device / "format/retprobe").read_text().partition(":")[2])
    target = buffer(os.fsencode(name))
    request = attributes("IIQQ32xQQ", kind, 72, returning << return_bit, 1, target, offset)
    cpu = 0 if pid < 0 else -1  # the program runs on every CPU either way
    event = _call("perf_event_open", ctypes.addressof(request), pid, cpu, -1, _PERF_FLAG_FD_CLOEXEC)
    try:
        return bpf(_LINK_CREATE, "IIIIQ", program, event, _PERF_EVENT, 0, cookie)
    finally:
        os.close(event)  # the link holds it
