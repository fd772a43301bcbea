"""What the UI and the HTML page put first, and what they add to a thread or a process."""

from collections.abc import Sequence
from typing import NamedTuple

from futextrace.model.snapshot import Connection, Death, ProcessView, Snapshot, ThreadView
from futextrace.model.state import Stack
from futextrace.model.units import size
from futextrace.render.frames import telling_frames
from futextrace.render.safe import clip

_LINE_LIMIT = 300


def leading(snapshot: Snapshot) -> dict[str, int]:
    """The threads that a reader looks for, with their places: culprits, then the foreground."""
    culprits = (id for finding in snapshot.findings for id in finding.culprits)
    ids = dict.fromkeys(id for id in (*culprits, *snapshot.foreground) if id in snapshot.threads)
    return {id: place for place, id in enumerate(ids)}


def leading_first(snapshot: Snapshot) -> list[ThreadView]:
    """The rest are ordered by what seldom changes, so that a live view stays calm."""
    places = leading(snapshot)
    return sorted(
        snapshot.threads.values(),
        key=lambda t: (places.get(t.id, len(places)), t.idle, t.host, t.pid, t.tid),
    )


class SourceLine(NamedTuple):
    number: int
    text: str
    current: bool


def excerpt(snapshot: Snapshot, stack: Stack, around: int) -> list[SourceLine]:
    """The source around the line that names the thread's place, if that line was read."""
    frame = next(iter(telling_frames(stack)), None)
    known = snapshot.sources.get(frame.file or "", {}) if frame else {}
    if frame is None or frame.line is None or frame.line not in known:
        return []
    numbers = (n for n in range(frame.line - around, frame.line + around + 1) if n in known)
    lines = {n: known[n][:_LINE_LIMIT].expandtabs(4).rstrip() for n in numbers}
    margin = min((len(text) - len(text.lstrip(" ")) for text in lines.values() if text), default=0)
    return [SourceLine(n, clip(t[margin:], _LINE_LIMIT), n == frame.line) for n, t in lines.items()]


def usage_text(processes: Sequence[ProcessView]) -> str:
    """As in "1.2 GiB resident, I/O 3.0 MiB/s". Ranks share pages, so a sum would mislead."""
    living = [process for process in processes if not process.ended]
    memory = {_amount(p.memory): p.memory for p in living if p.memory is not None}
    rates = {f"{_amount(p.io_rate)}/s": p.io_rate for p in living if p.io_rate is not None}
    parts = []
    for form, amounts in ("{} resident", memory), ("I/O {}", rates):
        if amounts:
            most = max(amounts, key=amounts.__getitem__)
            parts.append(form.format(f"up to {most}" if len(amounts) > 1 else most))
    return ", ".join(parts)


def _amount(amount: float) -> str:
    return size(round(amount))


def fate(process: ProcessView, death: Death | None) -> str:
    """As in "raised KeyError, exited with status 1"; empty if it is alive and well."""
    raised = f"raised {death.exception.type}" if death and death.exception else None
    return ", ".join(filter(None, (raised, process.ended)))


def without_quiet_pipes(snapshot: Snapshot) -> list[Connection]:
    """An empty pipe has no counters to show, so it matters only if a thread may wait on it."""
    named: set[tuple[str, str]] = set()
    on_pipes: set[str] = set()
    on_any: set[str] = set()  # processes whose wait does not say which descriptors it is for
    for thread in snapshot.threads.values():
        wait, process = thread.wait, f"{thread.host}/{thread.pid}"
        if wait and wait.key.startswith(("pipe:", "fifo:")):
            named.add((process, wait.key.rpartition(":")[0]))
            on_pipes.add(process)
        elif wait and wait.files and not thread.idle and not wait.key.startswith("socket:"):
            on_any.add(process)

    def may_be_awaited(pipe: Connection) -> bool:
        is_fifo = not pipe.label.startswith("pipe:")  # labelled by its path, not by its key
        return any(
            end in on_any or (end, pipe.label) in named or (is_fifo and end in on_pipes)
            for end in (*pipe.near, *pipe.far)
        )

    return [
        each
        for each in snapshot.connections
        if each.protocol != "pipe" or each.outbound.unread or may_be_awaited(each)
    ]
