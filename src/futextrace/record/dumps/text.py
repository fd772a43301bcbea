"""Reads text files as people keep them, and finds the RAS reports and watchdog messages in them."""

import os
import re
from collections.abc import Container, Sequence

from futextrace.record.dumps import ras, ras_text
from futextrace.record.dumps.log_job import Logs
from futextrace.record.dumps.recording import Reading, Unreadable

MAX_READ = 64 << 20  # from the end of a file, where a job that has died says why
_PROBED = 4 << 20  # of a file that was only found in a folder, and may be a data set
_MARKS = (b"NCCL", b"[rank", b"nvml_dev", b"nccl_version", b"Communicator")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")


def read(paths: Sequence[str], named: Container[str]) -> tuple[list[Reading], list[str]]:
    """What the files say, and those of them that are not from a parallel job at all."""
    logs, notes = Logs(), Reading()
    reports: list[tuple[float, str, Reading]] = []
    unrelated = []
    for path in paths:
        try:
            text, status = _tail(path, is_named=path in named)
            cut = f" in its last {MAX_READ >> 20} MiB" if status.st_size > MAX_READ else ""
            if not text:
                unrelated.append(path)
                continue
            is_log = logs.add(path, text)
            if report := ras.read(path, text) or ras_text.read(path, text):
                reports.append((status.st_mtime, path, report))
            elif not is_log and path in named:
                raise Unreadable(f"has no RAS report and no timeout of the NCCL watchdog{cut}")
            if cut and (is_log or report):
                notes.doubts.append(f"only the last {MAX_READ >> 20} MiB of {path} were read")
        except Unreadable as reason:
            notes.refused.append((path, str(reason)))
        except OSError as error:
            notes.refused.append((path, f"cannot be read: {error.strerror}"))
    readings = [notes, logs.reading()]
    if reports:
        # Each is about the whole job. Counts only rise, so the latest has the highest.
        _, path, latest = max(reports, key=lambda each: (_detail(each[2]), each[:2]))
        readings.append(latest)
        if len(reports) > 1:
            notes.doubts.append(f"of {len(reports):,} RAS reports, only {path} was read")
    return readings, unrelated


def _detail(reading: Reading) -> tuple[bool, int]:
    entered = sum(group.entered for dump in reading.ranks for group in dump.groups)
    return any(dump.trouble for dump in reading.ranks), entered


def _tail(path: str, is_named: bool) -> tuple[str, os.stat_result]:
    """No text if the file has no sign of NCCL or of ranks."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        for length in (MAX_READ,) if is_named else (_PROBED, MAX_READ):
            file.seek(max(0, status.st_size - length))
            data = file.read(min(length, status.st_size))
            if not any(mark in data for mark in _MARKS):
                return "", status
    text = _ESCAPES.sub("", data.decode(errors="replace"))
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "), status
