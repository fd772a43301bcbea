"""When each thread moved and when it waited. Times are seconds since the job's start."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Literal

from futextrace.model.snapshot import View

State = Literal[
    "moving",  # it ran and waited in turn, or did I/O
    "computing",  # on a CPU throughout, which may or may not be progress
    "ticking",  # woke on a timer and went back to the same wait
    "waiting",
    "stopped",  # by a signal or a debugger
]
LIVELIEST_FIRST: tuple[State, ...] = ("moving", "computing", "stopped", "ticking", "waiting")


class Phase(View, frozen=True):
    """A state that lasts until the next phase of its lane."""

    at: float
    state: State
    label: str | None = None  # what it waited on


class Lane(View, frozen=True):
    """The history of one thread, or of a whole process if `tid` is None."""

    id: str  # "host/pid/tid", as in a snapshot; "host/pid" for a process
    host: str
    pid: int
    tid: int | None
    name: str
    process_name: str
    rank: int | None
    phases: tuple[Phase, ...]  # in order, never empty
    ended: float | None = None

    def spans(self, end: float) -> Iterator[tuple[Phase, float]]:
        """Each phase with the time that it ends; `end` is the timeline's."""
        last = end if self.ended is None else self.ended
        ends = [*(phase.at for phase in self.phases[1:]), last]
        return zip(self.phases, ends, strict=True)

    def phase_at(self, moment: float) -> Phase | None:
        """None before the thread was first seen and after it ended."""
        if self.ended is not None and moment > self.ended:
            return None
        index = bisect_right(self.phases, moment, key=attrgetter("at"))
        return self.phases[index - 1] if index else None


class Timeline(View, frozen=True):
    begin: float
    end: float
    lanes: tuple[Lane, ...] = ()  # by rank, host, pid and tid
    omitted: int = 0  # threads that there was no room for

    def by_process(self) -> tuple[Lane, ...]:
        """A lane for each process, and so for each rank."""
        groups: dict[tuple[str, int], list[Lane]] = {}
        for lane in self.lanes:
            groups.setdefault((lane.host, lane.pid), []).append(lane)
        return tuple(process_lane(threads) for threads in groups.values())


def process_lane(threads: Sequence[Lane]) -> Lane:
    """One lane for threads of one process: at each moment, the state of the liveliest."""
    changes: list[tuple[float, int, State | None]] = []
    for index, lane in enumerate(threads):
        changes += [(phase.at, index, phase.state) for phase in lane.phases]
        if lane.ended is not None:
            changes.append((lane.ended, index, None))
    changes.sort(key=lambda change: change[0])
    current: dict[int, State | None] = {}
    counts: Counter[State | None] = Counter()
    phases: list[Phase] = []
    for at, index, state in changes:
        counts[current.get(index)] -= 1
        counts[state] += 1
        current[index] = state
        liveliest = next((state for state in LIVELIEST_FIRST if counts[state] > 0), None)
        if liveliest is None:
            continue
        if phases and phases[-1].at == at:
            phases.pop()
        if not phases or phases[-1].state != liveliest:
            phases.append(Phase(at, liveliest))
    first = threads[0]
    ends = [lane.ended for lane in threads if lane.ended is not None]
    return Lane(
        id=f"{first.host}/{first.pid}",
        host=first.host,
        pid=first.pid,
        tid=None,
        name=first.process_name,
        process_name=first.process_name,
        rank=first.rank,
        phases=tuple(phases),
        ended=max(ends) if len(ends) == len(threads) else None,
    )
