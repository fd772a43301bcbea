"""The job at one moment: its processes and threads, merged over every recorder."""

from __future__ import annotations

import math
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import TypeVar

from futextrace.analysis.observations import Observations, ProcessRecord
from futextrace.analysis.progress import (
    AT_WORK,
    WATCHED,
    Movement,
    Progress,
    Sighting,
    judge,
    judge_task,
)
from futextrace.analysis.traits import traits
from futextrace.analysis.user_code import UserCode, user_code
from futextrace.model.events import (
    Activity,
    Dumped,
    ProcessInfo,
    ProcessSample,
    Raised,
    Traffic,
    Wakeups,
)
from futextrace.model.plumbing import is_plumbing, own_part
from futextrace.model.snapshot import Motion
from futextrace.model.state import Claim, OpenFile, Stack, TaskSample, ThreadSample, Wait

T = TypeVar("T")

_LIBRARY_AT_WORK = 0.03  # of a core; an idle gRPC channel takes a tenth of that
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
# The signals that tell a daemon to reload or to stop.
_CONTROL_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


@dataclass(eq=False, slots=True)
class Thread:
    process: Process = field(repr=False)
    id: str
    sample: ThreadSample = field(repr=False)
    movement: Movement
    stack: Stack = field(repr=False)
    usual_stack: Stack = field(repr=False)  # the latest that could be read

    @property
    def tid(self) -> int:
        return self.sample.tid

    @property
    def name(self) -> str:
        info = self.process.info
        # After a fork, the one thread still has the name of the thread that forked.
        return "MainThread" if self.is_main and info.python and info.forked else self.sample.name

    @property
    def motion(self) -> Motion:
        return self.movement.motion

    @property
    def still_for(self) -> float:
        return self.movement.still_for

    @property
    def wait(self) -> Wait | None:
        """The wait that it stays in; None if it was only passing through one."""
        return self.movement.wait

    @property
    def makes_progress(self) -> bool:
        """Whether it has lately done the job's work, rather than a timer's or a keep-alive's."""
        movement, wait = self.movement, self.wait or self.sample.wait
        if movement.progress is not Progress.ADVANCING and not movement.moved_lately:
            return False
        if self.is_library or self.process.runtime or self.process.is_package_daemon:
            return (movement.cpu_share or 0) >= _LIBRARY_AT_WORK
        ticks = self.motion == "ticking" or (wait is not None and wait.nature == "sleep")
        return self.is_main or not ticks or (movement.cpu_share or 0) >= AT_WORK

    @property
    def is_main(self) -> bool:
        return self.sample.tid == self.process.pid

    @property
    def activity(self) -> Activity | None:
        return self.process.record.activity.get(self.sample.tid)

    @property
    def fatal_signal(self) -> int | None:
        """The one whose handler it has stayed in. A runtime's own handlers return at once."""
        sample = self.sample
        if sample.handling not in _FATAL_SIGNALS or self.process.runtime:
            return None
        if self.movement.dumped:
            return sample.handling
        samples = self.process.record.samples
        state = sample.tid, sample.handling, sample.interrupted
        times = [
            s.t for s in samples for t in s.threads if (t.tid, t.handling, t.interrupted) == state
        ]
        return sample.handling if times[-1] - times[0] >= WATCHED else None

    @property
    def runs_python(self) -> bool:
        return any(frame.python for frame in self.usual_stack)

    @property
    def is_library(self) -> bool:
        """Whether it is a library's own thread, with none of the user's code on its stack."""
        if self.is_main or self.process.runtime:
            return not self.is_main
        stack, info = own_part(self.usual_stack), self.process.info
        # An installed program, such as a database server, is itself the job.
        is_job = not (info.python or self.process.is_package_daemon)
        program = (info.executable or "").rpartition("/")[2] if is_job else ""
        return bool(stack) and not any(
            frame.user or (frame.module == program and not is_plumbing(frame)) for frame in stack
        )

    @property
    def in_user_code(self) -> bool:
        return any(frame.user for frame in own_part(self.usual_stack))

    @property
    def libraries(self) -> frozenset[str]:
        """The binaries on its stack, less the language's runtime."""
        return frozenset(f.module for f in self.usual_stack if f.module and not is_plumbing(f))

    def is_at_site_of(self, wakeups: Wakeups) -> bool:
        """Whether those wake-ups ended earlier waits like its present one."""
        wait = self.wait
        timed = wait is not None and wait.timeout is not None
        return (self.sample.stack_pointer, timed) == (wakeups.stack_pointer, wakeups.timed)


@dataclass(eq=False, slots=True)
class Task(Thread):
    """An asyncio task: an actor like a thread, but none of its process's `threads`."""

    thread: Thread = field(repr=False)  # that runs its loop
    main: bool  # the loop runs until it is done
    unread: int  # tasks with its stack that were only counted

    @property
    def is_main(self) -> bool:
        return self.main and self.thread.is_main

    @property
    def activity(self) -> None:
        return None


@dataclass(eq=False)
class Process:
    host: str
    machine: str  # the boot id: inodes and shared memory are comparable within one
    record: ProcessRecord = field(repr=False)
    observed: Observations = field(repr=False)
    threads: list[Thread] = field(default_factory=list, repr=False)
    tasks: list[Task] = field(default_factory=list, repr=False)
    # By number. A task that is running is its thread.
    by_task: dict[int, Thread] = field(default_factory=dict, repr=False)
    task_holders: dict[str, list[Thread]] = field(default_factory=dict, repr=False)  # by key
    dead_tasks: dict[int, tuple[TaskSample, Stack]] = field(default_factory=dict, repr=False)

    @property
    def pid(self) -> int:
        return self.record.pid

    @property
    def id(self) -> str:
        return f"{self.host}/{self.pid}"

    @cached_property
    def info(self) -> ProcessInfo:
        """A process that came and went between two rounds is known only from the probes."""
        record = self.record
        if record.info:
            return record.info
        spawn = record.spawns.get(self.pid)
        name = record.exit.name if record.exit else None
        parent = spawn.parent_pid if spawn else (record.exit.parent if record.exit else None)
        return ProcessInfo(0, self.pid, 0, parent or 0, name or "process")

    @cached_property
    def rank(self) -> int | None:
        """From the launcher's variables, or from the library if it was started some other way."""
        if self.info.rank is not None:
            return self.info.rank
        states = (claim.rank for claim in (self.sample.claims if self.sample else ()) if claim.rank)
        return next((state.rank for state in states if state.role == "rank"), None)

    @property
    def ended(self) -> bool:
        """Ended before the last round, so that the others' samples show how they took it."""
        exit = self.record.exit
        return exit is not None and exit.t <= self.observed.last_round

    @property
    def sample(self) -> ProcessSample | None:
        return self.record.samples[-1] if self.record.samples else None

    @cached_property
    def files(self) -> dict[int, OpenFile]:
        return {file.fd: file for file in self.sample.files} if self.sample else {}

    @cached_property
    def by_tid(self) -> dict[int, Thread]:
        return {thread.tid: thread for thread in self.threads}

    @cached_property
    def traffic_by_inode(self) -> dict[int, list[Traffic]]:
        table = defaultdict(list)
        for traffic in self.record.traffic.values():
            table[traffic.inode].append(traffic)
        return dict(table)

    @cached_property
    def gil_holder(self) -> Thread | None:
        """The thread that keeps the GIL from another."""
        waits = (t.wait for t in self.threads if t.wait and traits(t.wait).gil)
        return next((self.by_tid.get(o.tid or 0) for wait in waits for o in wait.owners), None)

    @cached_property
    def is_exiting(self) -> bool:
        return any(t.wait and t.wait.facts.get("at_exit") for t in self.threads)

    @cached_property
    def handles_signals(self) -> bool:
        """Whether a signal handler may tell it to reload or to stop."""
        info = self.info
        # Python catches SIGINT whatever the program wants.
        signals = _CONTROL_SIGNALS if info.python else (*_CONTROL_SIGNALS, signal.SIGINT)
        return info.has_timers or any(map(info.catches, signals))

    @cached_property
    def code(self) -> UserCode:
        started = self.observed.started
        return user_code(self.info.libraries, started.code if started else ())

    @cached_property
    def runtime(self) -> str | None:
        """One that schedules its own waits, so that the kernel's say nothing of the program's."""
        has_jvm = any(path.endswith("/libjvm.so") for path in self.info.libraries)
        runtime = self.info.runtime or ("jvm" if has_jvm else None)
        return None if self.info.python else runtime

    @property
    def is_package_daemon(self) -> bool:
        """A program that a Python package brings along for its own use, as Ray does."""
        return not self.info.python and "-packages/" in (self.info.executable or "")

    @property
    def raised(self) -> Raised | None:
        """The uncaught exception that has ended it, or is ending it."""
        return self.record.raised.get(None)

    @cached_property
    def dump(self) -> Dumped | None:
        return next((each for each in self.observed.latest(Dumped) if each.pid == self.pid), None)

    @property
    def has_failed(self) -> bool:
        exit = self.record.exit
        return bool(self.raised or (exit and (exit.signal or exit.status)))

    @property
    def main(self) -> Thread | None:
        return self.by_tid.get(self.pid) or next(iter(self.threads), None)

    def at(self, t: float) -> float:
        """A time of this process's recorder, as seconds since the start of the job's recording."""
        return t + self.observed.offset


class Job:
    def __init__(self, observed: Sequence[Observations]) -> None:
        self.observed = observed
        self.hosts = _name_hosts(observed)
        self._by_pid: dict[tuple[str, int], Process] = {}
        for source, host in zip(observed, self.hosts, strict=True):
            machine = source.started.boot_id if source.started else ""
            for record in source.processes.values():
                process = Process(host, machine, record, source)
                # One rank's recorder may have read another rank as a peer.
                rival = self._by_pid.get((host, record.pid))
                if rival is None or _standing(process) > _standing(rival):
                    self._by_pid[host, record.pid] = process
        self.processes = list(self._by_pid.values())
        for process in self.processes:
            if not process.ended:
                process.threads = list(_threads(process))
                _add_tasks(process)
        self.live = [process for process in self.processes if process.threads]
        self.threads = [thread for process in self.live for thread in process.threads]
        self.tasks = [task for process in self.live for task in process.tasks]
        # With holes in the history, "nobody else ever did" cannot be said.
        self.history_is_whole = not any(source.dropped for source in observed)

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
        seen = sightings[tid, thread.started]
        if record.exit or tid in moved_on:
            movement = Movement("moving", Progress.ADVANCING)
        else:
            activity, spoke = record.activity.get(tid), last_traffic.get(tid, -math.inf)
            python = process.info.python is not None
            movement = judge(seen, activity, spoke, process.observed.resumed, python=python)
        stacks = (sighting.thread.stack for sighting in reversed(seen))
        usual = process.code.mark(next(filter(None, stacks), ()))
        # A thread that was caught between two ticks is shown where it usually is.
        stack = usual if thread.stack or movement.motion == "ticking" else ()
        yield Thread(process, f"{process.id}/{tid}", thread, movement, stack, usual)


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
