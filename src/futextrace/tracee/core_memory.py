"""A dumped process's memory: the core's own bytes, and the code that it leaves to the binaries.

A binary is used only if it matches the first page that the core keeps of it.
"""

import errno
import os
import struct
import zlib
from bisect import bisect_right
from dataclasses import dataclass

from futextrace.tracee.core_file import CoreFile, Load, MappedFile, segments_in
from futextrace.tracee.elf import MAGIC
from futextrace.tracee.images import PAGE
from futextrace.tracee.memory import MAX_READ, Memory, UnreadableMemory
from futextrace.tracee.root_paths import LOOK_ONLY, open_regular
from futextrace.tracee.state import Mapping

_AT_ENTRY, _AT_SYSINFO_EHDR = 9, 33
_PT_LOAD, _PT_NOTE = 1, 4
_PF_X, _PF_W, _PF_R = 1, 2, 4
_BUILD_ID = b"\3\0\0\0GNU\0"  # the note's type and name
_DELETED = " (deleted)"
_MAX_BINARIES = 4096


@dataclass
class _Binary:
    header: bytes  # its first page, from the core
    base: int
    fd: int | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        self._loads = [row for row in _segments(self.header) if row[0] == _PT_LOAD]

    def flags_at(self, address: int) -> int:
        """Of the segment that is loaded there; 0 between segments."""
        bias = self.base - self._loads[0][3] // PAGE * PAGE if self._loads else 0
        for _, flags, _, start, _, size in reversed(self._loads):
            if start // PAGE * PAGE <= address - bias < start + size:
                return flags
        return 0


class CoreMemory(Memory):
    """`exe` stands in for the program, wherever that was."""

    def __init__(self, core: CoreFile, exe: str | None) -> None:
        super().__init__(core.identity.pid)
        self._core = core
        self._load_starts = [load.start for load in core.loads]
        self._file_starts = [file.start for file in core.files]
        program = self._file_at(core.auxv.get(_AT_ENTRY, 0))
        self._program = program.path if program else None
        self._binaries: dict[MappedFile, _Binary] = {}
        self._opened: dict[str, _Binary] = {}
        self.exe_is_used = False
        self._find_binaries(exe)
        self.mappings = self._list_mappings()

    def close(self) -> None:
        for binary in self._opened.values():
            if binary.fd is not None:
                os.close(binary.fd)

    @property
    def program(self) -> str | None:
        return self._program and self._program.removesuffix(_DELETED)

    def unusable_binaries(self) -> dict[str, str]:
        """By path, what is wrong with each."""
        found = self._opened.items()
        return {path.removesuffix(_DELETED): b.problem for path, b in found if b.problem}

    def unidentified_at(self, address: int) -> str | None:
        """The file that is mapped there, if the core does not hold the page that identifies it."""
        file = self._file_at(address)
        return file.path if file and file not in self._binaries else None

    def open_binary(self, mapping: Mapping) -> int:
        file = self._file_at(mapping.start)
        binary = self._binaries.get(file) if file else None
        if binary is None or binary.fd is None:
            raise OSError(errno.ESTALE, "not the file that was mapped", mapping.path)
        return os.dup(binary.fd)

    def read_some(self, address: int, size: int) -> bytes:
        if not (0 < address < 1 << 64 and 0 <= size <= MAX_READ):
            raise UnreadableMemory(f"{size} bytes at {address:#x}")
        pieces, done = [], 0
        while done < size and (piece := self._piece(address + done, size - done)):
            pieces.append(piece)
            done += len(piece)
        if size and not done:
            raise UnreadableMemory(f"{address:#x} is not in the core")
        return b"".join(pieces)

    def _piece(self, address: int, size: int) -> bytes:
        load = self._load_at(address)
        if load and (skip := address - load.start) < load.saved:
            return self._core.read(load.offset + skip, min(size, load.saved - skip))
        file = self._file_at(address)
        binary = self._binaries.get(file) if file else None
        # What could be written to need not be as the file has it.
        if not (file and binary) or binary.fd is None or binary.flags_at(address) & _PF_W:
            return b""
        offset = file.offset + address - file.start
        try:
            return os.pread(binary.fd, min(size, file.end - address), offset)
        except (OSError, OverflowError):
            return b""

    def _load_at(self, address: int) -> Load | None:
        index = bisect_right(self._load_starts, address) - 1
        loads = self._core.loads
        return loads[index] if index >= 0 and address < loads[index].end else None

    def _file_at(self, address: int) -> MappedFile | None:
        index = bisect_right(self._file_starts, address) - 1
        files = self._core.files
        return files[index] if index >= 0 and address < files[index].end else None

    def _find_binaries(self, exe: str | None) -> None:
        latest: dict[str, _Binary] = {}
        for file in self._core.files:
            known = latest.get(file.path)
            # A small binary's first page can be mapped again, as the start of a later segment.
            if file.offset == 0 and not (known and known.flags_at(file.start)):
                header = self._piece(file.start, PAGE)
                if header.startswith(MAGIC) and len(header) == PAGE:
                    if file.path not in self._opened and len(self._opened) >= _MAX_BINARIES:
                        continue
                    first = self._opened.get(file.path) or self._open(file, header, exe)
                    same = first.header == header
                    latest[file.path] = _Binary(header, file.start, first.fd if same else None)
            if file.path in latest:
                self._binaries[file] = latest[file.path]

    def _open(self, file: MappedFile, header: bytes, exe: str | None) -> _Binary:
        binary = self._opened[file.path] = _Binary(header, file.start)
        if exe and file.path == self._program:
            binary.fd, _ = _open_matching(exe, header)
            self.exe_is_used = binary.fd is not None
        if binary.fd is None:
            binary.fd, binary.problem = _open_matching(file.path.removesuffix(_DELETED), header)
        return binary

    def _list_mappings(self) -> list[Mapping]:
        mappings = list(map(self._file_mapping, self._core.files))
        vdso = self._core.auxv.get(_AT_SYSINFO_EHDR)
        for start, end, flags, *_ in self._core.loads:
            if not self._file_at(start):
                name = "[vdso]" if start == vdso else ""
                mappings.append(Mapping(start, end, _letters(flags) + "p", 0, "", 0, name, False))
        return sorted(mappings, key=lambda mapping: mapping.start)

    def _file_mapping(self, file: MappedFile) -> Mapping:
        # gcore lists no segment for what it does not save.
        load, binary = self._load_at(file.start), self._binaries.get(file)
        flags = load.flags if load else binary.flags_at(file.start) if binary else _PF_R
        path = file.path.removesuffix(_DELETED)
        # A core has no inodes, and does not say what is shared. Any file but a binary may be.
        name = f"{path}:{file.start - file.offset}" if path == "/dev/zero" else path
        inode = zlib.crc32(name.encode()) + 1
        permissions = _letters(flags) + ("p" if binary else "s")
        return Mapping(
            file.start, file.end, permissions, file.offset, "core", inode, path, path != file.path
        )


def open_file(path: str) -> int:
    """A regular file, by a path that may name anything. Raises OSError."""
    handle = os.open(path, LOOK_ONLY)
    try:
        return open_regular(handle)
    finally:
        os.close(handle)


def _open_matching(path: str, header: bytes) -> tuple[int | None, str | None]:
    """A descriptor, or else what is wrong."""
    try:
        fd = open_file(path)
    except FileNotFoundError:
        return None, "is missing"
    except OSError as error:
        return None, f"cannot be read ({error.strerror})"
    try:
        page = os.pread(fd, PAGE, 0).ljust(PAGE, b"\0")
    except OSError:
        page = b""
    # Stripping changes the header, but neither the build id nor where the segments lie.
    build = _build_id(header)
    if page == header or (
        build and (build, _segments(header)) == (_build_id(page), _segments(page))
    ):
        return fd, None
    os.close(fd)
    return None, "is not the build that the process ran"


def _segments(header: bytes) -> list[tuple[int, ...]]:
    if not header.startswith(MAGIC):
        return []
    table, count = struct.unpack_from("<32xQ16xH", header)
    return list(segments_in(header[table : table + 56 * count]))


def _build_id(header: bytes) -> bytes | None:
    for kind, _, offset, _, size, _ in _segments(header):
        notes = header[offset : offset + size]
        if kind == _PT_NOTE and (at := notes.find(_BUILD_ID)) >= 8:
            return notes[at + 8 : at + 8 + int.from_bytes(notes[at - 4 : at], "little")]
    return None


def _letters(flags: int) -> str:
    return "".join(
        c if flags & bit else "-" for c, bit in (("r", _PF_R), ("w", _PF_W), ("x", _PF_X))
    )
