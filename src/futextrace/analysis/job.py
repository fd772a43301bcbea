"""The job at one moment: its processes and threads, merged over every recorder."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, wraps
from typing import TypeVar

from futextrace.analysis.actors import Process, Task, Thread
from futextrace.analysis.observations import Observations, ProcessRecord
from futextrace.analysis.progress import (
    Movement,
    Progress,
    Sighting,
    judge,
    judge_task,
    since_driver_call,
    within_driver_call,
)
from futextrace.model.events import ProcessInfo, RankDump
from futextrace.model.gpu import DriverCall
from futextrace.model.state import Claim, ThreadSample

T = TypeVar("T")

_MOST_MISSES = 2


class Job:
    def __init__(self, observed: Sequence[Observations]) -> None:
        self.observed = observed
        self.hosts = _name_hosts(observed)
        self._by_pid: dict[tuple[str, int], Process] = {}
        going_on = (s.last_round + s.offset for s in observed if _has_running_job(s))
        common = min(going_on, default=-math.inf)
        for source, host in zip(observed, self.hosts, strict=True):
            machine = source.started.boot_id if source.started else ""
            for record in source.processes.values():
                process = Process(host, machine, record, source, last_common_round=common)
                # One rank's recorder may have read another rank as a peer.
                rival = self._by_pid.get((host, record.pid))
                if rival is None or _standing(process) > _standing(rival):
                    self._by_pid[host, record.pid] = process
        self.processes = list(self._by_pid.values())
        for process in self.processes:
            if not process.ended:
                process.threads = list(_threads(process))
                _add_tasks(process)
        self.dumps = _dumps_by_rank(observed)
        self._add_dumped_ranks()
        self.live = [process for process in self.processes if process.threads]
        self.threads = [thread for process in self.live for thread in process.threads]
        self.tasks = [task for process in self.live for task in process.tasks]
        # With holes in the history, "nobody else ever did" cannot be said.
        self.history_is_whole = not any(source.dropped for source in observed)

    def _add_dumped_ranks(self) -> None:
        """A rank that no trace shows alive is one actor, with no pid and no clock."""
        # One that was read only as a peer is no part of the foreground, but its dump is.
        traced = {p.rank for p in self.processes if p.threads and p.info.in_job}
        source = next((each for each in self.observed if each.dumps), None)
        for number, dumps in self.dumps.items():
            if source and number not in traced:
                process = _dumped_rank(source, dumps)
                self._by_pid[process.host, process.pid] = process
                self.processes.append(process)

    def process(self, host: str, pid: int) -> Process | None:
        return self._by_pid.get((host, pid))

    def thread(self, host: str, tid: int) -> Thread | None:
        return self._by_tid.get((host, tid))

    def parent(self, child: Process) -> Process | None:
        return self.process(child.host, child.info.parent)

    def children(self, parent: Process) -> list[Process]:
        """Those that have ended, too."""
        return self._children.get((parent.host, parent.pid), [])

    def sharers(self, process: Process, key: str) -> list[Process]:
        """The live processes that can reach the memory that a key names."""
        if not key.startswith("shared:"):
            return [process]
        sharers = self._sharers.get((process.machine, key.rpartition(":")[0]), [])
        return sharers if process in sharers else [process, *sharers]

    def claims(self, process: Process, key: str) -> list[tuple[Process, Claim]]:
        scope = process.id if key.startswith("mem:") else process.machine
        return self._claims.get((scope, key), [])

    @cached_property
    def _sharers(self) -> dict[tuple[str, str], list[Process]]:
        table = defaultdict(list)
        for process in self.live:
            for key in set(process.info.shared_memory):
                table[process.machine, key].append(process)
        return table

    @cached_property
    def _claims(self) -> dict[tuple[str, str], list[tuple[Process, Claim]]]:
        table = defaultdict(list)
        for process in self.live:
            for claim in process.sample.claims if process.sample else ():
                scope = process.id if claim.key.startswith("mem:") else process.machine
                table[scope, claim.key].append((process, claim))
        return table

    @cached_property
    def _by_tid(self) -> dict[tuple[str, int], Thread]:
        return {(thread.process.host, thread.tid): thread for thread in self.threads}

    @cached_property
    def _children(self) -> dict[tuple[str, int], list[Process]]:
        table = defaultdict(list)
        for process in self.processes:
            table[process.host, process.info.parent].append(process)
        return dict(table)


def per_job(compute: Callable[[Job], T]) -> Callable[[Job], T]:
    """Computed once, and kept for as long as the job is."""

    @wraps(compute)
    def cached(job: Job) -> T:
        kept: dict[str, T] = vars(job)
        if compute.__qualname__ not in kept:
            kept[compute.__qualname__] = compute(job)
        return kept[compute.__qualname__]

    return cached


def _has_running_job(source: Observations) -> bool:
    records = source.processes.values()
    return any(r.samples and not r.exit and r.info and r.info.in_job for r in records)


def _standing(process: Process) -> tuple[bool, float]:
    in_job = process.record.info is not None and process.info.in_job
    return in_job, process.at(process.observed.now)


def _name_hosts(observed: Sequence[Observations]) -> list[str]:
    """Host names, made distinct where equal names hide different pid spaces."""
    spaces: dict[str, dict[tuple[str, int], int]] = defaultdict(dict)
    names = []
    for source in observed:
        started = source.started
        if started is None:
            names.append("unknown")
            continue
        known = spaces[started.host]
        number = known.setdefault((started.boot_id, started.pid_namespace), len(known) + 1)
        names.append(started.host if number == 1 else f"{started.host}~{number}")
    return names


def _dumps_by_rank(observed: Sequence[Observations]) -> dict[int, list[RankDump]]:
    table = defaultdict(list)
    for dump in (dump for source in observed for dump in source.dumps):
        table[dump.rank].append(dump)
    best = ("flight-recorder", "log", "ras")
    return {n: sorted(table[n], key=lambda dump: best.index(dump.source)) for n in sorted(table)}


def _dumped_rank(source: Observations, dumps: Sequence[RankDump]) -> Process:
    number, name = dumps[0].rank, f"rank {dumps[0].rank}"
    pid = -1 - number  # which no process has
    record = ProcessRecord(pid, ProcessInfo(source.now, pid, 0, 0, name, rank=number))
    host = next((dump.host for dump in dumps if dump.host), "")
    process = Process(host, "", record, source, dumps=dumps)
    movement = Movement("blocked", Progress.NOT_MEASURED, dumped=True)
    sample = ThreadSample(pid, 0, name, "S", 0, 0)
    process.threads = [Thread(process, f"rank-{number}", sample, movement, (), ())]
    return process


def _threads(process: Process) -> Iterator[Thread]:
    record = process.record
    if not record.samples:
        return
    latest = record.samples[-1]
    sightings: dict[tuple[int, int], list[Sighting]] = defaultdict(list)
    for sample in record.samples:
        for thread in sample.threads:
            sightings[thread.tid, thread.started].append(Sighting(sample.t, thread, sample))
    last_traffic: dict[int, float] = defaultdict(float)
    for traffic in record.traffic.values():
        times = (traffic.last_sent or 0, traffic.last_received or 0, last_traffic[traffic.tid])
        last_traffic[traffic.tid] = max(times)
    driver_calls = {c.tid: c for c in process.observed.latest(DriverCall) if c.pid == process.pid}
    # The probes may know that the sample is out of date.
    moved_on = {tid for tid, exit in record.thread_exits.items() if exit.t > latest.t}
    moved_on |= {
        event.tid
        for event in record.long_waits
        # A kill ends every wait too, but with no waker.
        if event.wait.ended > latest.t and event.wait.waker and not event.wait.timed
    }
    for thread in latest.threads:
        if thread.state in "ZX":
            continue
        tid = thread.tid
        seen = _without_misses(sightings[tid, thread.started])
        thread = seen[-1].thread
        if record.exit or tid in moved_on:
            movement = Movement("moving", Progress.ADVANCING)
        else:
            activity, spoke = record.activity.get(tid), last_traffic.get(tid, -math.inf)
            python = process.info.python is not None
            if call := driver_calls.get(tid):
                seen = list(within_driver_call(seen, call))
            movement = judge(seen, activity, spoke, process.observed.resumed, python=python)
            movement = since_driver_call(movement, call, latest.t)
        stacks = (sighting.thread.stack for sighting in reversed(seen))
        usual = process.code.mark(next(filter(None, stacks), ()))
        # A thread that was caught between two ticks is shown where it usually is.
        stack = usual if thread.stack or movement.motion == "ticking" else ()
        yield Thread(process, f"{process.id}/{tid}", thread, movement, stack, usual)


def _without_misses(seen: list[Sighting]) -> list[Sighting]:
    """A spinner's stack cannot always be read, and that is no sign that it has left its wait."""
    for end in range(len(seen), max(0, len(seen) - _MOST_MISSES - 1), -1):
        last = seen[end - 1].thread
        if last.stack or last.wait or last.state != "R":
            return seen[:end] if last.wait and last.wait.restless else seen
    return seen


def _add_tasks(process: Process) -> None:
    samples = process.record.samples
    if process.record.exit or not (samples and samples[-1].tasks):
        return
    history = [
        (sample.t, {task.number: task.wait for group in sample.tasks for task in group.tasks})
        for sample in samples
    ]
    for group in samples[-1].tasks:
        thread, stack = process.by_tid.get(group.tid), process.code.mark(group.stack)
        if thread is None:
            continue
        for task in group.tasks:
            actor = thread
            if task.raised:
                process.dead_tasks[task.number] = task, group.stack
                continue
            if not task.running:
                seen = [(t, waits.get(task.number)) for t, waits in history]
                movement = judge_task(seen, process.observed.resumed, dumped=samples[-1].dumped)
                sample = ThreadSample(group.tid, 0, task.name, "S", 0, 0, wait=task.wait)
                id, unread = (
                    f"{thread.id}/task-{task.number}",
                    group.unread * (task is group.tasks[-1]),
                )
                actor = Task(process, id, sample, movement, stack, stack, thread, task.main, unread)
                process.tasks.append(actor)
            process.by_task[task.number] = actor
            for key in task.holds:
                process.task_holders.setdefault(key, []).append(actor)
