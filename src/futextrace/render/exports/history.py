"""Each thread's waits over a recording: exact where the probes timed them, else from samples."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from futextrace.model.events import (
    Activity,
    Event,
    Exited,
    LongWait,
    PastWait,
    ProcessInfo,
    ProcessSample,
    Spawned,
)
from futextrace.model.recording import Recording
from futextrace.model.state import Frame, Stack, ThreadSample

_KEPT = 32  # of a thread's latest waits, to which later events may still add


@dataclass
class Span:
    """A stretch in which a thread waited. Times are on the recorder's clock."""

    began: float
    ended: float
    label: str
    stack: Stack
    exact: bool = False
    waker: int | None = None
    cpu: float = 0.0  # seconds of it that were spent on a CPU
    wakeups: int = 0  # it was found in the same place each time, but woke so often in between

    @property
    def blocked(self) -> float:
        return max(0.0, self.ended - self.began - self.cpu)

    def part(self, began: float, ended: float) -> "Span":
        share = (ended - began) / (self.ended - self.began)
        return replace(self, began=began, ended=ended, cpu=self.cpu * share)


@dataclass
class ThreadHistory:
    pid: int
    tid: int
    name: str = ""
    ended: float | None = None
    blocked: float = 0.0  # the probes' total, which includes waits too short to be stored
    waiting_since: float | None = None
    timed_waits: dict[float, PastWait] = field(default_factory=dict)  # by when each began
    sampled: list[Span] = field(default_factory=list)
    call_sites: dict[int | None, Span] = field(default_factory=dict)  # by stack pointer
    latest: tuple[float, ThreadSample] | None = None
    taken_until: float = -math.inf  # earlier spans have been handed over, and forgotten


class History:
    """Give it a recording's events, then ask for each thread's spans."""

    def __init__(self, recording: Recording) -> None:
        self.processes: dict[int, ProcessInfo] = {}
        self.threads: dict[tuple[int, int], ThreadHistory] = {}
        self._recording = recording
        self._probed = recording.started.backend == "ebpf"
        self._exits: dict[int, float] = {}

    def add(self, event: Event) -> None:
        if isinstance(event, ProcessInfo):
            self.processes[event.pid] = event
        elif isinstance(event, ProcessSample):
            for sample in event.threads:
                self._add_sample(self.thread(event.pid, sample.tid), event.t, sample)
        elif isinstance(event, LongWait):
            self.thread(event.pid, event.tid).timed_waits[event.wait.began] = event.wait
        elif isinstance(event, Activity):
            thread = self.thread(event.pid, event.tid)
            thread.blocked, thread.waiting_since = event.blocked, event.waiting_since
            thread.timed_waits.update((wait.began, wait) for wait in event.recent)
        elif isinstance(event, Spawned):
            self.thread(event.pid, event.tid).ended = None
            if event.pid == event.tid:
                self._exits.pop(event.pid, None)
        elif isinstance(event, Exited) and event.tid is None:
            self._exits[event.pid] = event.t
        elif isinstance(event, Exited) and event.tid is not None:
            thread = self.thread(event.pid, event.tid)
            thread.ended, thread.name = event.t, thread.name or event.name or ""

    def thread(self, pid: int, tid: int) -> ThreadHistory:
        if (pid, tid) not in self.threads:
            self.threads[pid, tid] = ThreadHistory(pid, tid)
        return self.threads[pid, tid]

    def process_name(self, pid: int) -> str:
        return self.processes[pid].name if pid in self.processes else "process"

    def spans(self, thread: ThreadHistory) -> list[Span]:
        """In order, and never overlapping."""
        exact = list(self._exact_spans(thread))
        spans = sorted([*exact, *_uncovered(thread.sampled, exact)], key=lambda span: span.began)
        ordered: list[Span] = []
        reached = max(self._recording.begin, thread.taken_until)
        for span in spans:
            if span.ended > max(reached, span.began):
                ordered.append(span.part(max(reached, span.began), span.ended))
                reached = span.ended
        return ordered

    def take_old_spans(self, thread: ThreadHistory) -> list[Span]:
        """If the thread has many, those that can no longer change. `spans` gives the rest."""
        if len(thread.sampled) + len(thread.timed_waits) < 2 * _KEPT:
            return []
        ends = [span.ended for span in thread.sampled]
        cut = sorted([*ends, *(wait.ended for wait in thread.timed_waits.values())])[-_KEPT]
        if thread.sampled and thread.latest and _is_waiting(thread.latest[1]):
            last = thread.sampled[-1]  # the next sample may show that it goes on
            cut = cut if cut < last.ended else min(cut, last.began)
        old = [span for span in self.spans(thread) if span.ended <= cut]
        thread.taken_until = old[-1].ended if old else thread.taken_until
        thread.timed_waits = {t: w for t, w in thread.timed_waits.items() if w.ended > cut}
        needed = min([cut, *thread.timed_waits])  # a timed wait is named by the sample in it
        thread.sampled[:-1] = [span for span in thread.sampled[:-1] if span.ended >= needed]
        return old

    def forget(self, thread: ThreadHistory) -> None:
        del self.threads[thread.pid, thread.tid]

    def forget_process(self, pid: int) -> None:
        self.processes.pop(pid, None)
        self._exits.pop(pid, None)

    def has_ended(self, pid: int) -> bool:
        return pid in self._exits

    def _add_sample(self, thread: ThreadHistory, now: float, sample: ThreadSample) -> None:
        then, before = thread.latest or (now, None)
        thread.name, thread.latest = sample.name, (now, sample)
        cpu = max(0.0, sample.cpu - before.cpu) if before else 0.0
        span = thread.sampled[-1] if before and _is_waiting(before) else None
        if span and before and self._continues(span, before, sample):
            span.ended = now
            span.cpu += cpu
            span.wakeups += max(0, sample.sleeps - before.sleeps)
            return
        # Without probes, all that is known is that the change came between the two samples.
        half = 0.0 if self._probed else max(0.0, now - then) / 2
        ends = (span is not None) + _is_waiting(sample)
        cpu = min(half, cpu / 2 if ends == 2 else max(0.0, cpu - half))
        if span:
            span.ended += half
            span.cpu += cpu
        if _is_waiting(sample):
            thread.sampled.append(Span(now - half, now, _label(sample), sample.stack, cpu=cpu))
            # One native call site serves many lines of Python, so it names only native stacks.
            if sample.stack_pointer and not any(frame.python for frame in sample.stack):
                thread.call_sites[sample.stack_pointer] = thread.sampled[-1]

    def _continues(self, span: Span, before: ThreadSample, sample: ThreadSample) -> bool:
        wait = sample.wait
        retries = wait is not None and (wait.restless or wait.timeout is not None)
        if not _is_waiting(sample) or _label(sample) != span.label:
            return False
        if wait is not None and wait.restless:
            return True
        unmoved = sample.sleeps == before.sleeps
        return sample.stack == span.stack and (unmoved or retries or not self._probed)

    def _exact_spans(self, thread: ThreadHistory) -> Iterator[Span]:
        waits = sorted(thread.timed_waits.values(), key=lambda wait: wait.began)
        since = thread.waiting_since
        if since is not None and (not waits or since >= waits[-1].ended):
            ended = thread.ended or self._exits.get(thread.pid, self._recording.end)
            waits.append(PastWait(since, ended, "wait"))
        ends = [span.ended for span in thread.sampled]
        for wait in waits:
            index = bisect_left(ends, wait.began)
            seen = thread.sampled[index] if index < len(ends) else None
            if seen is None or seen.began > wait.ended:
                seen = thread.call_sites.get(wait.stack_pointer)
            elif seen.wakeups and wait.waker is None:
                continue  # one retry of a longer wait
            label, stack = (seen.label, seen.stack) if seen else (wait.syscall, ())
            stack = stack or (Frame(wait.syscall),)
            yield Span(wait.began, wait.ended, label, stack, exact=True, waker=wait.waker)


def _is_waiting(sample: ThreadSample) -> bool:
    return sample.state in ("S", "D", "T", "t") or sample.wait is not None


def _label(sample: ThreadSample) -> str:
    if sample.state in ("T", "t"):
        return "stopped"
    return sample.wait.label if sample.wait else sample.syscall or "wait"


def _uncovered(sampled: list[Span], exact: list[Span]) -> Iterator[Span]:
    """The parts of the sampled spans that no exact span accounts for."""
    ends = [span.ended for span in exact]
    for span in sampled:
        began = span.began
        for index in range(bisect_left(ends, began), len(exact)):
            if exact[index].began >= span.ended:
                break
            if exact[index].began > began:
                yield span.part(began, exact[index].began)
            began = max(began, exact[index].ended)
        if began < span.ended:
            yield span.part(began, span.ended)
