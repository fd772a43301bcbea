"""Which threads of a process might end a wait that names no owner, and why the rest will not."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Demand, Group, WaitGraph, Way
from futextrace.analysis.progress import AT_WORK
from futextrace.analysis.traits import is_particular, is_private, traits
from futextrace.model.plumbing import is_service_library
from futextrace.model.state import Wait

USUAL = 2  # a thread that has ended a wait only once may have done so by chance
_FEW = 16  # processes


class Request(Struct, frozen=True):
    """What is asked of a process. Waits with equal requests share one group."""

    asker: Process | None  # None: a process that those who are asked have nothing to do with
    owed: bool
    libraries: frozenset[str]  # those that the waiter is in
    on_descriptor: bool = False
    # Only Python code is known to use the resource, so a library's own thread will not.
    for_python: bool = False
    involved: frozenset[int] = frozenset()  # tids that reach it, watch it, or have ended it before
    excluded: frozenset[int] = frozenset()  # tids whose code cannot reach it
    unrelated: frozenset[int] = frozenset()  # tids whose native stacks show no sign of it
    moved_on: frozenset[int] = frozenset()  # event loops that have read the request and wait again
    history: bool = False  # whole history shows who usually ends it
    usual_alive: bool = False


class _Crowd:
    """Many processes that share some memory."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = processes  # keeps the sequence's id from being reused
        self.branches: dict[Request, dict[tuple[int, int], Group]] = defaultdict(dict)
        # By pid, the places of that process and of those that wait for it.
        self.concerned: dict[int | None, set[int]] = defaultdict(set)
        for place, process in enumerate(processes):
            waits = filter(None, (thread.wait or thread.sample.wait for thread in process.threads))
            for pid in (process.pid, *(owner.pid for wait in waits for owner in wait.owners)):
                self.concerned[pid].add(place)


class Candidates:
    def __init__(self, graph: WaitGraph) -> None:
        self._demands = graph.demands
        self._groups: dict[tuple[Process, Request], Group] = {}
        self._crowds: dict[int, _Crowd] = {}

    def of(self, process: Process, request: Request) -> Group:
        if (process, request) not in self._groups:
            ways = [self._way(thread, request) for thread in process.threads]
            self._groups[process, request] = Group(ways)
        return self._groups[process, request]

    def among(self, processes: Sequence[Process], request: Request) -> list[Group]:
        """Groups that together hold each of the processes once, in order.

        If every worker of a pool listed all the others, the graph would grow with the square. So
        they share a tree of groups, and each lists only the few branches that go around itself.
        """
        asker = request.asker
        if len(processes) <= _FEW or asker is None:
            return [self.of(each, request) for each in processes]
        crowd = self._crowds.get(id(processes))
        if crowd is None:
            crowd = self._crowds[id(processes)] = _Crowd(processes)
        own = asker.by_tid.keys()
        involved, excluded, unrelated = (
            tids.difference(own) for tids in (request.involved, request.excluded, request.unrelated)
        )
        general = replace(
            request, asker=None, involved=involved, excluded=excluded, unrelated=unrelated
        )
        branches = crowd.branches[general]

        def branch(start: int, end: int) -> Group:
            if end - start == 1:
                return self.of(processes[start], general)
            if (start, end) not in branches:
                middle = (start + end) // 2
                branches[start, end] = Group([Way(branch(start, middle)), Way(branch(middle, end))])
            return branches[start, end]

        def around(start: int, end: int) -> list[Group]:
            if not any(start <= place < end for place in crowd.concerned[asker.pid]):
                return [branch(start, end)]
            if end - start == 1:
                return [self.of(processes[start], request)]
            middle = (start + end) // 2
            return around(start, middle) + around(middle, end)

        return around(0, len(processes))

    def _way(self, thread: Thread, request: Request) -> Way:
        holder = thread.process.gil_holder
        if holder and holder is not thread and thread.runs_python and is_resting(thread):
            return Way(holder)  # whatever wakes it, it can do nothing without the GIL
        return Way(thread, self._doubt(thread, request))

    def _doubt(self, thread: Thread, request: Request) -> Assumption | None:
        """The best reason to think that this thread will not end the wait."""
        wait = thread.wait or thread.sample.wait
        if thread.tid in request.moved_on:
            return Assumption.NO_ANSWER
        if thread.tid in request.involved or _waits_for(wait, thread, request.asker):
            return None
        if thread.tid in request.excluded:
            return Assumption.OUT_OF_REACH
        if is_at_work(thread):
            return None
        if thread.tid in request.unrelated and self._stands_by(thread):
            return Assumption.NO_SIGN_ON_STACK
        foreign = thread.is_library and not thread.libraries & request.libraries
        if foreign and request.for_python and _never_calls_back(thread, wait, request):
            return Assumption.LIBRARY_THREAD
        if wait and wait.nature == "work" and not (wait.files or wait.restless or thread.is_main):
            return Assumption.IDLE_WORKER  # whoever would give it the task is a candidate too
        if wait is None or not (thread.wait or is_resting(thread)):
            # A library's threads chatter, unless the waiter awaits a result from that library.
            serves = not foreign and request.owed and thread.process is request.asker
            chatters = thread.is_library and not (serves or thread.makes_progress)
            return Assumption.BYSTANDER if chatters else None
        if is_particular(wait) or (wait.files and self._demands[thread] is Demand.OWED):
            return Assumption.BYSTANDER if foreign else None
        return self._doubt_of_resting(thread, wait, request, foreign=foreign)

    def _stands_by(self, thread: Thread) -> bool:
        """It ticks, listens or joins. One sleep, or an awaited reply, may be part of the work."""
        wait = thread.wait
        if wait is None or (wait.timeout is not None and thread.motion != "ticking"):
            return False
        return not (wait.files and self._demands[thread] is Demand.OWED)

    def _doubt_of_resting(
        self, thread: Thread, wait: Wait, request: Request, *, foreign: bool
    ) -> Assumption | None:
        listens = bool(wait.files) or wait.nature == "work"
        # A sleep that has not been seen to repeat may be the very work that is awaited.
        naps = not listens and wait.timeout is not None and thread.motion != "ticking"
        # A listener starts the threads that do the work, and those come and go.
        replaces = listens and not request.usual_alive
        if request.history and not (naps or replaces):
            return Assumption.HISTORY
        if wait.nature == "sleep" and wait.timeout is None:
            handled = thread.process.handles_signals or wait.restless
            return Assumption.NO_SIGNAL if handled else Assumption.ENDLESS_SLEEP
        if thread.is_main and thread.process is not request.asker:
            return None
        if not listens and wait.timeout is not None:
            return Assumption.BYSTANDER
        if not (request.owed or request.on_descriptor):  # this is how a listener feeds a pool
            return Assumption.BYSTANDER if foreign and not thread.runs_python else None
        if foreign:
            return Assumption.BYSTANDER
        if wait.nature == "work":
            return Assumption.NOBODY_CONNECTS
        # Only a thread of its own process can wake it, and that one is a candidate too.
        return Assumption.BYSTANDER if is_private(wait) and not thread.is_main else None


def is_at_work(thread: Thread) -> bool:
    """It uses the CPU in earnest, or waits for a disk or a device to finish something."""
    if thread.wait:
        return thread.wait.nature in ("disk", "device")
    if thread.movement.dumped:
        return thread.motion == "moving"
    return thread.motion == "busy" or (thread.movement.cpu_share or 0) >= AT_WORK


def is_resting(thread: Thread) -> bool:
    """It waits for time to pass or for whatever comes, if perhaps not for long at a time."""
    wait = thread.wait or thread.sample.wait
    if wait is None or is_particular(wait) or is_at_work(thread):
        return False
    return thread.wait is not None or wait.nature in ("sleep", "work")


def _waits_for(wait: Wait | None, thread: Thread, asker: Process | None) -> bool:
    """A parent that waits for the asker closes a cycle, whatever it would do next."""
    owners = wait.owners if wait and thread.process is not asker else ()
    return asker is not None and any(owner.pid == asker.pid for owner in owners)


def _never_calls_back(thread: Thread, wait: Wait | None, request: Request) -> bool:
    """Whether a library's thread can be trusted not to run the job's Python code."""
    if thread.runs_python:
        return request.on_descriptor and wait is not None and wait.nature == "work"
    listens = wait is None or bool(wait.files) or wait.timeout is not None
    known = any(map(is_service_library, thread.libraries))
    return request.on_descriptor or known or not listens


def wants_gil(thread: Thread) -> bool:
    return thread.wait is not None and traits(thread.wait).gil
