"""Finds what PyTorch's NCCL watchdog said in a log, among whatever else was printed.

The wording is that of ProcessGroupNCCL.cpp from torch 1.13 on. Messages are searched for, not
matched line by line: launchers put prefixes before them, and ranks write into each other's lines.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from futextrace.model.flight_recorder import Site, call_site

_N = r"[0-9]{1,20}"


def _pattern(text: str) -> re.Pattern[str]:
    """A space also matches a line break, for terminals that wrap."""
    return re.compile(text.replace(" ", r"\s{1,8}"))


_SPEAKER = _pattern(
    rf"\[(?:PG (?:ID {_N} PG GUID )?(?P<group>\w{{1,64}})"
    rf"\s?(?:\((?P<description>[^\]\n]{{0,128}})\))? )?Rank (?P<place>[0-9]{{1,7}})\]"
)
_TIMEOUT = _pattern(
    r" (?P<again>[\w\s]{1,40}terminated with exception: \[Rank [0-9]{1,7}\] )?"
    r"(?:Watchdog caught collective operation timeout:|Work) "
    rf"WorkNCCL\(SeqNum=(?P<number>{_N}), OpType=(?P<name>\w{{1,64}}), "
    rf"(?:NumelIn=(?P<inputs>-?{_N}), NumelOut=(?P<outputs>-?{_N}), )?[^()]{{0,200}}?"
    rf"Timeout\(ms\)=(?P<timeout>{_N})\)(?: ran for (?P<ran>{_N}) milliseconds)?"
)
_STATUS = _pattern(
    rf"(?P<lead>[^\[]{{0,300}}?)[Ll]ast enqueued (?:NCCL )?work: (?P<enqueued>-?{_N}), "
    rf"last completed (?:NCCL )?work: (?P<completed>-?{_N})"
)
_FAILED = _pattern(rf"at (?:NCCL )?work(?: sequence id)?: ({_N})")
# c10 puts this before each message. It is the rank in the job, which `_SPEAKER`'s is not.
_RANK = re.compile(r"\[rank([0-9]{1,7})\]")
_CLOCK = re.compile(r"[EWIF](1[0-2]|0?[1-9])([0-3][0-9]) ([0-9]{2}):([0-9]{2}):([0-9]{2})")
_STACK = re.compile(r"Stack trace of the failed collective:")
_FRAME = re.compile(r"#([0-9]{1,4}) (\S{1,200}) from ([^\n]{1,400}?):([0-9]{1,9})[ \t]*$", re.M)
_RANKS_SEEN = re.compile(r"rank(?:([0-9]{1,7})\]:| {1,8}: ([0-9]{1,7}) \(local_rank)")
# torch puts the rank before each line of an uncaught exception's traceback.
_RAISED = re.compile(r"\[rank([0-9]{1,7})\]: ([\w.]{0,100}(?:Error|Exception))(?::|[ \t]*$)", re.M)
_SIZES = (
    re.compile(r"NCCL INFO [^\n]{0,80}? n[rR]anks ([0-9]{1,7})\b"),
    re.compile(r"world_size(?<![\w.]world_size)(?:=|: )([0-9]{1,7})\b"),
)

_PREFIX_LENGTH = 400
_STACK_LENGTH = 16384
_MAX_COUNT = 1 << 62  # -1 has been printed as unsigned
_DAYS_BEFORE = (0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335)
YEAR = 366 * 86400


class Work(Struct, frozen=True, gc=False):
    """An operation that timed out."""

    number: int
    name: str
    inputs: int | None
    outputs: int | None
    timeout: float
    ran: float


class Line(Struct, gc=False):
    """One message, which has `work` or the counters."""

    file: str
    position: int
    rank: int | None  # in the job
    place: int  # in the group
    group: str | None
    description: str | None
    time: float | None  # seconds into the year
    work: Work | None = None
    repeated: bool = False  # as the text of the exception that ends the process
    failed: int | None = None  # the number of the operation that timed out or met an error
    enqueued: int = 0
    completed: int = 0
    site: Site = ()


def lines_of(text: str, file: str) -> Iterator[Line]:
    end = 0
    for speaker in _SPEAKER.finditer(text):
        if speaker.start() < end:
            continue
        timeout = _TIMEOUT.match(text, speaker.end())
        status = None if timeout else _STATUS.match(text, speaker.end())
        if status and "periodically" in status["lead"]:
            continue  # of some earlier moment
        if not (found := timeout or status):
            continue
        prefix = _prefix(text, speaker.start(), end)
        end = found.end()
        line = Line(
            file,
            speaker.start(),
            _rank(prefix),
            int(speaker["place"]),
            speaker["group"],
            speaker["description"],
            _time(prefix),
        )
        if timeout:
            line.work = _work(timeout)
            line.failed = line.work.number
            line.repeated = bool(timeout["again"]) or prefix.rstrip().endswith(("():", "Error:"))
        else:
            failed = _FAILED.search(found["lead"])
            line.failed = _count(failed[1]) if failed else None
            line.enqueued = _count(found["enqueued"]) or 0
            line.completed = _count(found["completed"]) or 0
        yield line


def stacks_of(text: str) -> Iterator[tuple[int, int, Site]]:
    """The position, rank and call site of each failed collective's stack."""
    starts = [found.span() for found in _STACK.finditer(text)]
    for (start, end), (following, _) in zip(starts, [*starts[1:], (len(text), 0)], strict=False):
        frames: list[tuple[str, str, int]] = []
        for frame in _FRAME.finditer(text, end, min(following, end + _STACK_LENGTH)):
            if int(frame[1]) != len(frames):
                break  # another rank's
            frames.append((frame[2], frame[3], int(frame[4])))
        if (rank := _rank(_prefix(text, start, 0))) is not None:
            yield start, rank, call_site(frames)


def ranks_seen(text: str) -> int:
    """One more than the highest rank that printed anything, or that torchrun listed."""
    return max((int(a or b) + 1 for a, b in set(_RANKS_SEEN.findall(text))), default=0)


def raised_by(text: str) -> dict[int, str]:
    """Each rank's last exception, less those that only tell of another rank's failure."""
    found = {int(rank): name for rank, name in _RAISED.findall(text)}
    return {n: name for n, name in found.items() if not name.startswith("torch.distributed.")}


def size_stated(text: str) -> int:
    return max((int(size) for each in _SIZES for size in set(each.findall(text))), default=0)


def _prefix(text: str, start: int, earliest: int) -> str:
    return text[max(earliest, start - _PREFIX_LENGTH) : start].rpartition("\n")[2]


def _rank(prefix: str) -> int | None:
    # torchrun may put the local rank, spelt the same way, before it.
    found = _RANK.findall(prefix)
    return int(found[-1]) if found else None


def _time(prefix: str) -> float | None:
    if not (found := _CLOCK.findall(prefix)):
        return None
    month, day, hour, minute, second = map(int, found[-1])
    return (_DAYS_BEFORE[month - 1] + day - 1) * 86400 + hour * 3600 + minute * 60 + second


def _work(found: re.Match[str]) -> Work:
    timeout = (_count(found["timeout"]) or 0) / 1000
    ran = (_count(found["ran"]) or 0) / 1000 or timeout
    sizes = _count(found["inputs"]), _count(found["outputs"])
    return Work(_count(found["number"]) or 0, found["name"], *sizes, timeout, ran)


def _count(text: str | None) -> int | None:
    return int(text) if text and 0 <= int(text) < _MAX_COUNT else None
