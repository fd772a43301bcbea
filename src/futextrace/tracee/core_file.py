"""A core file's segments and notes, which may be cut short or hold anything.

Only what is asked for is read, by bounded preads: a mapped file that shrinks would raise SIGBUS.
The layouts are those of Linux's elfcore.h, which gcore writes too.
"""

import os
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from futextrace.model.errors import CoreError
from futextrace.tracee import arch
from futextrace.tracee.elf import MAGIC

MAX_THREADS = 1 << 14
_MAX_SEGMENTS = 1 << 17  # twice the kernel's usual limit on mappings
_MAX_NOTES = 16 * MAX_THREADS
_MAX_NOTE = 16 << 20

_HEADER = struct.Struct("<16xHH12xQQ6xHH6x")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_NOTE = struct.Struct("<III5s")
_PRSTATUS = struct.Struct("<12xH10xQi12x4Q32x")  # the registers follow
_PRPSINFO = struct.Struct("<8xQ8xiii4x16s")
_ET_CORE, _PT_LOAD, _PT_NOTE, _PN_XNUM = 4, 1, 4, 0xFFFF
_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE = 1, 3, 6, 0x46494C45
_PF_FORKNOEXEC = 0x40
_MACHINES = {62: ("x86_64", 27), 183: ("aarch64", 34)}  # with the number of registers
_PACKERS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ": "xz",
    b"\x1f\x8b": "gzip",
}


class Load(NamedTuple):
    start: int
    end: int
    flags: int
    offset: int
    saved: int  # how many of its bytes were written, had the file not been cut


class MappedFile(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class CoreThread(NamedTuple):
    tid: int
    signal: int
    blocked_signals: int
    cpu: float
    registers: tuple[int, ...]  # as PTRACE_GETREGSET orders them


class Identity(NamedTuple):
    pid: int
    parent: int
    group: int
    name: str
    forked: bool


def segments_in(table: bytes) -> Iterator[tuple[int, ...]]:
    """Each program header's type, flags, offset, address, size in the file and size in memory."""
    return _SEGMENT.iter_unpack(table[: len(table) - len(table) % _SEGMENT.size])


class CoreFile:
    """Raises CoreError unless it shows a process and at least one of its threads."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.loads: list[Load] = []  # in order, and disjoint
        self.files: list[MappedFile] = []
        self.threads: list[CoreThread] = []  # the one that took the signal comes first
        self.auxv: dict[int, int] = {}
        self.damaged = False
        self.full_size = 0
        self._identity: Identity | None = None
        self._fd = _open(path)
        try:
            self.size = os.fstat(self._fd).st_size
            self.identity = self._parse()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._fd)

    def read(self, offset: int, size: int) -> bytes:
        """As much of the range as exists."""
        size = min(size, self.size - offset)
        try:
            return os.pread(self._fd, size, offset) if size > 0 else b""
        except OSError:
            return b""

    def _parse(self) -> Identity:
        table, count, registers = self._read_header()
        notes = []
        self.full_size = table + count * _SEGMENT.size
        rows = segments_in(self.read(table, count * _SEGMENT.size))
        for kind, flags, offset, start, saved, size in sorted(rows, key=lambda row: row[3]):
            if kind == _PT_NOTE:
                notes.append((offset, offset + saved))
            elif kind != _PT_LOAD or not size:
                continue
            elif saved > size or start < (self.loads[-1].end if self.loads else 0):
                self.damaged = True
                continue
            else:
                self.loads.append(Load(start, start + size, flags, offset, saved))
            self.full_size = max(self.full_size, offset + saved if saved else 0)
        for kind, data in self._notes(notes):
            try:
                self._take_note(kind, data, registers)
            except (struct.error, ValueError):
                self.damaged = True
        self.threads = list({thread.tid: thread for thread in self.threads}.values())
        if self._identity and self.threads:
            return self._identity
        if self.size < self.full_size:
            raise CoreError(
                f"{self.path} is cut short, at {self.size:,} of {self.full_size:,} bytes, and its"
                " list of threads is in the part that is missing.",
                "Check `ulimit -c` and the free space where it was written.",
            )
        raise CoreError(f"{self.path} is damaged: it describes no process with threads.")

    def _read_header(self) -> tuple[int, int, int]:
        """Where the segments are listed, how many there are, and a thread's count of registers."""
        header, path = self.read(0, _HEADER.size), self.path
        if not header:
            raise CoreError(f"{path} is empty.", "Check `ulimit -c` where it was written.")
        for magic, packer in _PACKERS.items():
            if header.startswith(magic):
                raise CoreError(f"{path} is compressed.", f"Unpack it with `{packer} -d`.")
        if not header.startswith(MAGIC[:4]):
            raise CoreError(f"{path} is not a core file.", "For a trace, use `futextrace report`.")
        if len(header) < _HEADER.size:
            raise CoreError(f"{path} is cut short, within its header.")
        if not header.startswith(MAGIC):
            raise CoreError(f"{path} is 32-bit or big-endian, which futextrace does not read.")
        kind, number, table, sections, entry_size, count = _HEADER.unpack(header)
        if kind != _ET_CORE:
            raise CoreError(
                f"{path} is a program or a library, not a core file.", "A program goes after --exe."
            )
        machine, registers = _MACHINES.get(number, (f"ELF machine {number}", 0))
        if machine != arch.current().name:
            raise CoreError(
                f"{path} is from {machine}, and this is {arch.current().name}.",
                "Read it on a machine of its own kind, x86-64 or aarch64.",
            )
        if count == _PN_XNUM:  # the count is in the first section's sh_info, at the file's end
            count = int.from_bytes(self.read(sections + 44, 4), "little") or count
        if entry_size != _SEGMENT.size or count > _MAX_SEGMENTS:
            raise CoreError(f"{path} is damaged: its table of segments makes no sense.")
        return table, count, registers

    def _notes(self, spans: list[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
        left = _MAX_NOTES
        wanted = {_NT_PRSTATUS: MAX_THREADS, _NT_PRPSINFO: 1, _NT_AUXV: 1, _NT_FILE: 1}
        for at, end in spans:
            while at < end and len(head := self.read(at, _NOTE.size)) == _NOTE.size:
                name_size, size, kind, name = _NOTE.unpack(head)
                start = at + 12 + (name_size + 3 & ~3)
                at, left = start + (size + 3 & ~3), left - 1
                if start + size > end or not name_size or left < 0:
                    self.damaged = True
                    return
                if name == b"CORE\0" and kind in wanted:
                    wanted[kind] -= 1
                    if wanted[kind] >= 0:
                        yield kind, self.read(start, min(size, _MAX_NOTE if kind > 6 else 1024))
                    elif kind == _NT_PRSTATUS:
                        self.damaged = True

    def _take_note(self, kind: int, data: bytes, registers: int) -> None:
        if kind == _NT_PRSTATUS:
            signal, blocked, tid, user, user_us, system, system_us = _PRSTATUS.unpack_from(data)
            cpu = user + system + (user_us + system_us) / 1e6
            words = struct.unpack_from(f"<{registers}Q", data, _PRSTATUS.size)
            self.threads.append(CoreThread(_valid_id(tid), signal, blocked, cpu, words))
        elif kind == _NT_PRPSINFO:
            flags, pid, parent, group, name = _PRPSINFO.unpack_from(data)
            name = name.partition(b"\0")[0].decode(errors="replace")
            forked = bool(flags & _PF_FORKNOEXEC)
            self._identity = Identity(_valid_id(pid), max(parent, 0), group, name, forked)
        elif kind == _NT_AUXV:
            self.auxv = dict(struct.iter_unpack("<QQ", data))
        else:
            self.files = _mapped_files(data)


def _open(path: str) -> int:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise CoreError(f"{path} is not a regular file.", "Save the core to one first.")
        return os.open(path, os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK)
    except OSError as error:
        raise CoreError(f"Cannot read {path}: {error.strerror}.") from error


def _valid_id(number: int) -> int:
    if not 0 < number <= 1 << 22:
        raise ValueError(number)
    return number


def _mapped_files(data: bytes) -> list[MappedFile]:
    count, unit = struct.unpack_from("<QQ", data)
    if count > _MAX_SEGMENTS:
        raise ValueError(count)
    rows = struct.iter_unpack("<QQQ", data[16 : 16 + 24 * count])
    paths = data[16 + 24 * count :].split(b"\0", count)[:-1]
    files: list[MappedFile] = []
    for (start, end, offset), path in sorted(zip(rows, paths, strict=True)):
        if not (files[-1].end if files else 0) <= start < end or offset * unit >> 62:
            raise ValueError(start)
        files.append(MappedFile(start, end, offset * unit, path[:4096].decode(errors="replace")))
    return files
