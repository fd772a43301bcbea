"""Finds a binary's separate debug file under the process's own root. Nothing is downloaded."""

import contextlib
import os
import zlib
from collections.abc import Iterator

from futextrace.tracee.elf import ElfFile
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping

_DEBUG_ROOT = "/usr/lib/debug"
_MAX_CHECKSUMMED = 64 << 20


def find_debug_file(process: Process, mapping: Mapping, binary: ElfFile) -> ElfFile | None:
    for path in _candidates(process, mapping, binary):
        try:
            candidate = ElfFile(process.target.open_in_root(process, path))
        except OSError:
            continue
        if (candidate.all_symbols or candidate.has_lines()) and _belongs_to(candidate, binary):
            return candidate
        candidate.close()
    return None


def _candidates(process: Process, mapping: Mapping, binary: ElfFile) -> Iterator[str]:
    if build_id := binary.build_id:
        yield f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if link := binary.debug_link():
        with contextlib.suppress(OSError):
            folder = os.path.dirname(process.target.path_in_root(process, mapping))
            for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder):
                yield f"{place}/{link[0]}"


def _belongs_to(candidate: ElfFile, binary: ElfFile) -> bool:
    """The debug file of another build would give wrong names, which is worse than none."""
    if binary.build_id:
        return candidate.build_id == binary.build_id
    link = binary.debug_link()
    if link is None or candidate.size > _MAX_CHECKSUMMED:
        return False
    return zlib.crc32(candidate.read(0, candidate.size)) == link[1]
