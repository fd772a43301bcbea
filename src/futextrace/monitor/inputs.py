"""Opens what `report`, `replay` and `export` are given: traces, dumps, logs and folders of them."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from futextrace.model.errors import TraceError
from futextrace.model.recording import Recording
from futextrace.record.dumps import kinds
from futextrace.record.dumps.recording import DumpRecording, Reading
from futextrace.trace.format import MAGIC
from futextrace.trace.merge import open_traces
from futextrace.trace.reader import open_trace

_ACCEPTED = (
    "Give futextrace traces (.ftx), PyTorch Flight Recorder dumps (pickle or JSON), NCCL RAS output"
    " (text or JSON), logs with the lines of PyTorch's NCCL watchdog, or folders of these."
)
_UNRELATED = "is not a futextrace trace, a Flight Recorder dump, RAS output or a PyTorch log"
_MAX_DEPTH = 4  # torchrun keeps a rank's log in RUN/attempt_N/RANK/
_MAX_FILES = 200_000
_NAMES_SHOWN = 3


def open_inputs(paths: Iterable[str | os.PathLike[str]]) -> list[Recording]:
    """A recording for each trace, and one for all the other files."""
    given = [os.fspath(path) for path in paths]
    if not given:
        return open_traces(given)
    files = _Files(given)
    traces = open_traces(files.traces) if files.traces else []
    readings, unrelated = _read_dumps(files)
    strays = [path for path in unrelated if path in files.named]
    refused = [*files.refused, *(each for reading in readings for each in reading.refused)]
    refused += _failed_writes(files, unrelated)
    has_ranks = any(reading.ranks for reading in readings)
    if not has_ranks and (strays or not traces):
        raise _nothing_to_read(given, refused, strays)
    # Beside dumps they are most likely what a pattern such as logs/* brought along.
    refused += [(path, _UNRELATED) for path in strays]
    blind_spots = [*_skipped(refused), *(doubt for each in readings for doubt in each.doubts)]
    if not blind_spots and not has_ranks:
        return traces
    more = f" and {len(given) - 1:,} more" if len(given) > 1 else ""
    job = os.path.basename(os.path.abspath(given[0])) + more
    return [*traces, DumpRecording(job, readings, blind_spots, traces)]


class _Files:
    """The files that were named or found, by kind."""

    def __init__(self, given: Sequence[str]) -> None:
        self.traces: list[str] = []
        self.by_kind: dict[kinds.Kind, list[str]] = defaultdict(list)
        self.refused: list[tuple[str, str]] = []
        self.named = {path for path in given if not os.path.isdir(path)}
        self._seen: set[tuple[int, int]] = set()
        self._entries = 0
        for path in given:
            if path in self.named:
                self._add(path)
        for path in given:
            if path not in self.named:
                self._search(path, path, _MAX_DEPTH)

    def _search(self, top: str, folder: str, depth: int) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = []
                for entry in listing:
                    self._entries += 1
                    if self._entries > _MAX_FILES:
                        cause = f"{top} holds more than {_MAX_FILES:,} files."
                        raise TraceError(cause, "Name the job's own files or folder.")
                    if not entry.name.startswith("."):
                        entries.append(entry)
        except OSError as error:
            self.refused.append((folder, f"cannot be read: {error.strerror}"))
            return
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                if depth:
                    self._search(top, entry.path, depth - 1)
            elif os.path.isfile(entry.path):
                self._add(entry.path)

    def _add(self, path: str) -> None:
        try:
            head = self._head(path)
        except OSError as error:
            if path in self.named:
                open_trace(path)  # raises the error with its remedy
            self.refused.append((path, f"cannot be read: {error.strerror}"))
            return
        if head is None:
            return
        if not head or not MAGIC.startswith(head[: len(MAGIC)]):
            self.by_kind[kinds.kind_of(head)].append(path)
        elif path in self.named:
            self.traces.append(path)
        else:
            try:
                open_trace(path)
                self.traces.append(path)
            except TraceError as error:
                self.refused.append((path, error.cause.removeprefix(f"{path} ").rstrip(".")))

    def _head(self, path: str) -> bytes | None:
        """None if the file has been seen under another name."""
        status = os.stat(path)
        # Opening a device can have side effects, and opening a FIFO can block.
        if not stat.S_ISREG(status.st_mode):
            raise TraceError(f"{path} is not a regular file.", "Save it to a file, and name that.")
        if (status.st_dev, status.st_ino) in self._seen:
            return None
        self._seen.add((status.st_dev, status.st_ino))
        with open(path, "rb") as file:
            return file.read(kinds.HEAD)


def _read_dumps(files: _Files) -> tuple[list[Reading], list[str]]:
    """The readings, and the files that are of no kind that is read."""
    readings: list[Reading] = []
    unrelated: list[str] = []
    if dumps := files.by_kind["flight-recorder"]:
        from futextrace.record.dumps import flight_job

        readings.append(flight_job.read(dumps))
    # A log on a network file system can have a hole in it, which reads as zeros.
    binaries = [path for path in files.by_kind["other"] if path in files.named]
    if texts := files.by_kind["text"] + binaries:
        from futextrace.record.dumps import text

        found, unrelated = text.read(texts, files.named)
        readings += found
    return readings, unrelated + [
        path for path in files.by_kind["other"] if path not in files.named
    ]


def _failed_writes(files: _Files, unrelated: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Files with too little in them to tell their kind, which their names then give away."""

    def pattern(path: str) -> str:
        return "".join(letter for letter in path if not letter.isdigit())

    patterns = {pattern(path) for path in files.by_kind["flight-recorder"]}
    for path in files.by_kind["empty"]:
        if path in files.named or path.endswith(".ftx") or pattern(path) in patterns:
            yield path, "is empty"
    for path in unrelated:
        if path not in files.named and (path.endswith(".ftx") or pattern(path) in patterns):
            yield path, "is damaged at its start"


def _nothing_to_read(
    given: Sequence[str], refused: Sequence[tuple[str, str]], strays: Sequence[str]
) -> TraceError:
    if strays:
        return TraceError(f"{strays[0]} {_UNRELATED}.", _ACCEPTED)
    if refused:
        path, reason = refused[0]
        more = f" {len(refused) - 1:,} more cannot be used." if len(refused) > 1 else ""
        return TraceError(f"{path} {reason}.{more}", _ACCEPTED)
    return TraceError(f"{given[0]} is a folder with no trace, dump or watchdog log.", _ACCEPTED)


def _skipped(refused: Sequence[tuple[str, str]]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for path, reason in refused:
        by_reason[reason].append(path)
    for reason, paths in by_reason.items():
        if len(paths) == 1:
            yield f"{paths[0]} was left out: it {reason}"
            continue
        more = f" and {len(paths) - _NAMES_SHOWN:,} more" if len(paths) > _NAMES_SHOWN else ""
        yield f"{', '.join(paths[:_NAMES_SHOWN])}{more} were left out: each {reason}"
