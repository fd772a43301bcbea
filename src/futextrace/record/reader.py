"""Reads one program image, round after round."""

import contextlib
import signal
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from msgspec.structs import replace

from futextrace.model.events import BlindSpot, Event, ProcessInfo, ProcessSample, RunningStack
from futextrace.model.state import Claim, ThreadSample
from futextrace.record import naming, rights
from futextrace.record.failures import Failures, handled_signal
from futextrace.record.rest import RESTED, Rest, position_of
from futextrace.record.runtimes import opaque_runtime
from futextrace.record.sleep_ages import SleepAges
from futextrace.record.threads import CpuUsage, Look, RetryBudget, is_exiting, look_at, same_place
from futextrace.tracee import procfs
from futextrace.tracee.cpu_clocks import CpuClocks
from futextrace.tracee.descriptors import measure_pipes, read_files
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.freezer import is_frozen
from futextrace.tracee.live import live_process
from futextrace.tracee.live_memory import LiveMemory
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import shared_key
from futextrace.tracee.ranks import read_rank
from futextrace.tracee.sockets import SocketTables
from futextrace.tracee.stacks import NativeStacks
from futextrace.tracee.state import Stat
from futextrace.waits.python.stacks import merge_python_stacks, python_version
from futextrace.waits.registry import decode_waits
from futextrace.waits.sample import Sample, SampledThread

_AT_RANDOM = 25
_UNWIND_ATTEMPTS = 3
_MAX_BLIND_SPOTS = 20
GONE = (FileNotFoundError, ProcessLookupError)


def live_thread(pid: int, stat: Stat) -> int | None:
    """A thread to read the process through, or None if all of them have ended."""
    if stat.state not in "ZX":
        return pid
    for tid in procfs.list_tids(pid):
        with contextlib.suppress(OSError):
            if tid != pid and procfs.read_stat(pid, tid).state not in "ZX":
                return tid
    return None


def image_identity(pid: int, tid: int) -> bytes | None:
    """The random bytes that the kernel gives each exec, or None if they cannot be read."""
    try:
        with open(f"/proc/{pid}/task/{tid}/auxv", "rb") as file:
            vector = dict(struct.iter_unpack("QQ", file.read(4096)))
        return LiveMemory(tid).read(vector[_AT_RANDOM], 16)
    except (OSError, KeyError, struct.error, UnreadableMemory):
        return None


@dataclass(slots=True)
class _KnownStack:
    key: tuple[int, int, int, int]  # thread start, switch count, stack pointer, code version
    frames: tuple[NativeFrame, ...]


class Reader:
    """No failure escapes but the end of the process: the rest become blind spots."""

    def __init__(self, pid: int, stat: Stat, image: bytes | None, clocks: CpuClocks) -> None:
        self.pid = pid
        self.started = stat.started
        self.image = image
        self.process = live_process(pid)
        self._memory = cast(LiveMemory, self.process.memory)
        self.sleep_ages = SleepAges(pid, clocks)
        self.info: ProcessInfo | None = None
        self.sampled = False
        self.may_stop = False
        self.announced_code = self.process.code_version
        self._may_trace = True
        self._frozen = False
        self._python: str | None = None
        self._runtime: str | None = None
        self._failures = Failures()
        self._usage: dict[int, CpuUsage] = {}
        self._stacks: dict[int, _KnownStack] = {}
        self._rest: Rest | None = None
        self._problems: list[str] = []
        self._told: set[str] = set()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.process.close()

    def describe(self, now: float, stat: Stat, tid: int, *, in_job: bool) -> list[Event]:
        """Read the mappings again, and return a ProcessInfo if anything in it has changed."""
        pid, process = self.pid, self.process
        with contextlib.suppress(PermissionError):
            process.refresh(tid)
        libraries = tuple(dict.fromkeys(mapping.path for mapping in process.code_mappings))
        if self.info is None or self.info.libraries != libraries:
            with self._guard("its runtime"):
                self._python = self._python or python_version(process)
                self._runtime = self._runtime or opaque_runtime(process)
        rank, world_size = read_rank(pid)
        shared = (shared_key(m) for m in process.mappings if m.permissions[1::2] == "ws")
        info = ProcessInfo(
            self.info.t if self.info else now,
            pid,
            stat.started,
            stat.parent,
            naming.display_name(pid, tid, stat.name),
            naming.executable_of(pid, tid),
            in_job,
            stat.forked,
            self._python,
            rank,
            world_size,
            libraries,
            tuple(dict.fromkeys(shared)),
            procfs.read_status(pid, tid).caught_signals,
            self._has_timers(),
            self._runtime,
        )
        if info == self.info:
            return []
        self.info = replace(info, t=now)
        return [self.info]

    def undecided(self) -> bool:
        """Look at the running threads. True if it is too early to say whether one spins."""
        looks = []
        with self._guard("its threads"):
            looks = self._look_at_threads(only_running=True)
        return any(look.running and self._usage[look.tid].spinning is None for look in looks)

    def sample(self, now: float, stat: Stat, sockets: SocketTables) -> list[Event]:
        process = self.process
        self.sampled = True
        rest, self._rest = self._rest, None
        looks = self._look_at_threads()
        process.outer_tids = {look.status.inner_tid: look.tid for look in looks if not look.dead}
        sample = Sample(process)
        retries = RetryBudget(0.3)
        counts: dict[int, tuple[Look, int]] = {}
        for look in looks:
            with contextlib.suppress(*GONE):
                look, sleeps, native = self._unwind(look, retries)
                counts[look.tid] = look, sleeps
                if not look.dead:
                    sample.threads.append(_sampled_thread(sample, look, native))
        if not sample.threads:
            raise ProcessLookupError(self.pid)
        was_frozen, self._frozen = self._frozen, is_frozen(self.pid, process.live_tid)
        if was_frozen or self._frozen:
            self.sleep_ages.restart(now)
        ages = self.sleep_ages.measure(now, (look for look, _ in counts.values()))
        sample.rested = all(ages.get(tid, 0) >= RESTED for tid in counts)
        with self._memory.paging(process.mappings):
            names, claims = self._decode(sample, sockets)
        by_tid = {thread.tid: thread for thread in sample.threads}
        threads = []
        for tid, (look, sleeps) in counts.items():
            thread = by_tid.get(tid) or SampledThread(sample, tid, look.stat.state, None)
            # A restless wait's own counter tells whether it is still the same one.
            counted = thread.wait and thread.wait.restless and thread.wait.version is not None
            if thread.wait and not counted and not self._stayed(look, retries):
                thread.wait = None
            threads.append(self._thread_sample(look, sleeps, thread, names.get(tid), ages.get(tid)))
        self._problems += sample.blind_spots
        event = ProcessSample(
            now,
            self.pid,
            tuple(threads),
            tuple(sample.files.values()),
            sample.sockets,
            claims,
            _stop_signal(stat, sample),
            next((look.status.tracer for look in looks if look.stat.state == "t"), None)
            or looks[0].status.tracer
            or None,
            self._frozen,
            max(look.stat.resident for look in looks) or None,  # a dead main thread shows none
            denied=not self._may_trace,
            tasks=tuple(sample.tasks),
        )
        if not (self._problems or self._frozen):
            alone = sample.rested and len(threads) == 1 and not sample.provisional
            self._rest = Rest.of(looks, event, rest, final=alone)
        events = [event, *self._running_stacks(now, sample)]
        if self._python and self._may_trace:
            with self._guard("its failures"):
                events += self._failures.read(now, stat, sample)
        sample.close()
        return events

    def repeat(self, now: float, sockets: SocketTables) -> ProcessSample | None:
        """The last sample with the kernel's counters read again, if nothing else can differ."""
        if not (self._rest and self._rest.final):
            return None
        last = self._rest.sample
        try:
            looks = [self._look(thread.tid) for thread in last.threads]
            if position_of(looks) != self._rest.position or is_frozen(self.pid, looks[0].tid):
                return None
            files = {file.fd: file for file in last.files}
            measure_pipes(self.pid, files, [f.fd for f in last.files if f.queued is not None])
            ends = sockets.for_process(self.process, files) if last.sockets else ()
        except OSError:
            return None
        ages = self.sleep_ages.measure(now, looks)
        return replace(
            last,
            t=now,
            threads=tuple(replace(each, asleep_for=ages.get(each.tid)) for each in last.threads),
            files=tuple(files.values()),
            sockets=ends,
        )

    @property
    def has_spinners(self) -> bool:
        return any(usage.spinning for usage in self._usage.values())

    def profile(self, now: float) -> list[Event]:
        """One more stack of each thread that has been burning CPU."""
        sample = Sample(self.process)
        for tid, usage in self._usage.items():
            if usage.spinning:
                with contextlib.suppress(OSError):
                    look = self._look(tid)
                    if look.running and usage.spinning:
                        sample.threads.append(
                            _sampled_thread(sample, look, self._read_native(look))
                        )
        if sample.threads and self._python:
            with self._guard("its Python stacks"):
                merge_python_stacks(sample)
        return self._running_stacks(now, sample)

    def fail(self, what: str, error: Exception) -> None:
        if isinstance(error, PermissionError):
            self._deny()
        else:
            self._problems.append(
                f"process {self.pid}: could not read {what} ({type(error).__name__}: {error})"[:300]
            )

    def blind_spots(self, now: float) -> list[Event]:
        """Those that have not been stated yet."""
        fresh = [text for text in dict.fromkeys(self._problems) if text not in self._told]
        fresh = fresh[: _MAX_BLIND_SPOTS - len(self._told)]
        self._told.update(fresh)
        self._problems.clear()
        return [BlindSpot(now, text, self.pid) for text in fresh]

    @contextlib.contextmanager
    def _guard(self, what: str) -> Iterator[None]:
        try:
            yield
        except GONE:
            pass
        except Exception as error:
            self.fail(what, error)

    def _deny(self) -> None:
        self._problems.append(
            f"process {self.pid}: no right to ptrace, so its stacks and waits are unknown. "
            + rights.ptrace_remedy(self.pid)
        )

    def _has_timers(self) -> bool:
        try:
            return bool(procfs.read_text(f"/proc/{self.pid}/timers"))
        except OSError:
            return False

    def _look_at_threads(self, *, only_running: bool = False) -> list[Look]:
        self._may_trace = True  # rights change with setuid and PR_SET_PTRACER
        tids = procfs.list_tids(self.pid)
        looks = []
        for tid in tids:
            with contextlib.suppress(*GONE):
                if not only_running or procfs.read_stat(self.pid, tid).state == "R":
                    looks.append(self._look(tid))
        self._usage = {tid: self._usage[tid] for tid in tids if tid in self._usage}
        self._stacks = {tid: self._stacks[tid] for tid in tids if tid in self._stacks}
        return looks

    def _look(self, tid: int) -> Look:
        try:
            look = look_at(self.pid, tid, may_trace=self._may_trace)
        except PermissionError:
            look = look_at(self.pid, tid, may_trace=False)
            # A thread with no memory left refuses too, even its owner.
            if not is_exiting(self.pid, tid):
                self._may_trace = False
                self._deny()
        usage = self._usage.get(tid)
        if usage is None or usage.started != look.stat.started:
            usage = self._usage[tid] = CpuUsage(look.stat.started)
        usage.update(look, self._sleeps(look), shares_gil=self._python is not None)
        return look

    def _sleeps(self, look: Look) -> int:
        caused = 0
        if self._may_trace:
            with self._guard("its native stacks"):
                caused = self.process.part(NativeStacks).sleeps_caused(look.tid)
        return max(0, look.status.sleeps - caused)

    def _unwind(
        self, look: Look, retries: RetryBudget
    ) -> tuple[Look, int, tuple[NativeFrame, ...]]:
        """A look at the thread, its switch count, and a stack that belongs to that look."""
        if look.dead or not self._may_trace:
            return look, self._sleeps(look), ()
        tid, spinning = look.tid, self._usage[look.tid].spinning
        for attempt in range(1, _UNWIND_ATTEMPTS + 1):
            if look.running and not spinning:
                look = retries.settle(self.pid, look)
            sleeps = self._sleeps(look)
            if look.call is None:
                return look, sleeps, self._read_native(look)
            key = (look.stat.started, look.status.sleeps, look.call.sp, self.process.code_version)
            if (known := self._stacks.get(tid)) and known.key == key:
                return look, sleeps, known.frames
            frames = self._read_native(look)
            asleep = procfs.read_syscall(self.pid, tid) is not None
            if asleep and procfs.read_status(self.pid, tid).sleeps == look.status.sleeps:
                self._stacks[tid] = _KnownStack(key, frames)
                return look, sleeps, frames
            after = look_at(self.pid, tid, may_trace=True)
            if after.running and not spinning:
                after = retries.settle(self.pid, after)
            # A fast poller never holds still for long enough, but comes back to the same call.
            if attempt == _UNWIND_ATTEMPTS and same_place(look.call, after.call):
                return look, sleeps, frames
            look = after
        return look, self._sleeps(look), ()

    def _read_native(self, look: Look) -> tuple[NativeFrame, ...]:
        may_stop = self.may_stop and look.running and not look.status.tracer
        may_stop = may_stop and bool(self._usage[look.tid].spinning)
        if self._may_trace and (look.call or may_stop):
            with self._guard("its native stacks"):
                return self.process.part(NativeStacks).read(look.tid, look.call, may_stop)
        return ()

    def _decode(
        self, sample: Sample, sockets: SocketTables
    ) -> tuple[dict[int, str], tuple[Claim, ...]]:
        names: dict[int, str] = {}
        claims: tuple[Claim, ...] = ()
        if self._may_trace:
            with self._guard("its Python stacks"):
                names = merge_python_stacks(sample)
        with self._guard("its open files"):
            sample.files = read_files(self.process)
            calls = (thread.call for thread in sample.threads)
            self._measure(sample, (call.args[0] for call in calls if call and call.args))
        with self._guard("its sockets"):
            sample.sockets = sockets.for_process(self.process, sample.files)
        with self._guard("its waits"):
            claims = decode_waits(sample)
        with self._guard("its pipes"):
            waits = filter(None, (thread.wait for thread in sample.threads))
            self._measure(sample, (file.fd for wait in waits for file in wait.files))
        return names, claims

    def _measure(self, sample: Sample, fds: Iterable[int]) -> None:
        files = sample.files
        measure_pipes(self.pid, files, (f for f in fds if f in files and files[f].queued is None))

    def _stayed(self, look: Look, retries: RetryBudget) -> bool:
        """Whether the thread is still in the call whose wait was decoded."""
        if look.call is None:
            return True
        try:
            call = procfs.read_syscall(self.pid, look.tid)
            if call is None:
                call = retries.settle(self.pid, look_at(self.pid, look.tid, may_trace=True)).call
            # A spinner that naps now and then has not left its wait by waking.
            return same_place(look.call, call) or bool(self._usage[look.tid].spinning and not call)
        except OSError:
            return False

    def _thread_sample(
        self, look: Look, sleeps: int, thread: SampledThread, name: str | None, age: float | None
    ) -> ThreadSample:
        inner_tid = look.status.inner_tid
        return ThreadSample(
            look.tid,
            look.stat.started,
            name or look.stat.name,
            look.stat.state,
            look.stat.cpu,
            sleeps,
            procfs.read_io_bytes(self.pid, look.tid),
            look.call.name if look.call else None,
            look.call.sp if look.call else None,
            thread.stack,
            thread.wait,
            inner_tid if inner_tid != look.tid else None,
            age,
            look.run_delay,
            *handled_signal(thread, look.status),
            thread.steps,
        )

    def _running_stacks(self, now: float, sample: Sample) -> list[Event]:
        return [
            RunningStack(now, self.pid, thread.tid, thread.stack)
            for thread in sample.threads
            if thread.state == "R" and thread.stack and self._usage[thread.tid].spinning
        ]


def _sampled_thread(sample: Sample, look: Look, native: tuple[NativeFrame, ...]) -> SampledThread:
    return SampledThread.of(sample, look.tid, look.stat.state, look.call, native)


def _stop_signal(stat: Stat, sample: Sample) -> int | None:
    if not any(thread.state == "T" for thread in sample.threads):
        return None
    if stat.exit_code in (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        return stat.exit_code
    # The kernel forgets the signal once the parent has collected it.
    if stat.terminal_group in (-1, stat.group):
        return None
    for thread in sample.threads:
        call = thread.call
        file = sample.files.get(call.args[0]) if call and call.args else None
        if call and file and file.kind == "terminal":
            if call.name in ("read", "readv"):
                return int(signal.SIGTTIN)
            if call.name in ("write", "writev", "ioctl"):
                return int(signal.SIGTTOU)
    return None
