"""One round of sampling over a job, and over the processes that its waits lead to."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial

from msgspec.structs import replace

from futextrace.model.events import BlindSpot, Event, Executed, Exited, ProcessInfo, ProcessSample
from futextrace.model.work import counted
from futextrace.record import rights
from futextrace.record.deadline import Deadline, bare_sample
from futextrace.record.peers import find_peers
from futextrace.record.reader import GONE, Reader, image_identity, live_thread
from futextrace.record.threads import is_exiting
from futextrace.tracee import binaries, procfs
from futextrace.tracee.cpu_clocks import CpuClocks
from futextrace.tracee.process import Process
from futextrace.tracee.sockets import SocketTables
from futextrace.tracee.state import Stat

MAX_PEERS = 32
_REMEMBERED_EXITS = 4096


class _RoundClock:
    """A round's samples share one time, unless it is so slow that this would date them too early
    and make their waits look longer than they were seen to be.
    """

    _LAG = 0.15

    def __init__(self, now: float) -> None:
        self._now, self._set_at = now, time.monotonic()

    def now(self) -> float:
        if (lag := time.monotonic() - self._set_at) > self._LAG:
            self._now += lag
            self._set_at += lag
        return self._now


class Sampler:
    """Keeps what is costly to learn about each process between rounds."""

    def __init__(
        self,
        *,
        may_stop: bool = True,
        off_limits: Callable[[int], bool] = lambda pid: pid == os.getpid(),
        on_new_code: Callable[[Process], None] = lambda process: None,
    ) -> None:
        self.peers: set[int] = set()
        self._may_stop = may_stop
        self._off_limits = off_limits
        self._on_new_code = on_new_code
        self._readers: dict[int, Reader] = {}
        self._clocks = CpuClocks()
        self._zombies: dict[int, int] = {}  # pid -> start time, once the exit has been stated
        self._ended: dict[int, Exited] = {}  # oldest first
        self._too_many_peers = False
        self._deadline = Deadline()

    def round(
        self,
        now: float,
        job: Collection[int],
        *,
        only: Collection[int] | None = None,
        peers: bool = True,
    ) -> list[Event]:
        clock = _RoundClock(now)
        self.peers.difference_update(job)
        events = self.exits(now)
        for pid in self._deadline.recovered():
            if reader := self._readers.pop(pid, None):
                reader.close()  # it was left in the middle of something
        pids = [pid for pid in (*sorted(job), *sorted(self.peers)) if only is None or pid in only]
        stuck = self._deadline.stuck
        while True:
            done = {event.pid for event in events if isinstance(event, ProcessSample)}
            left = [pid for pid in pids if pid not in done and pid not in stuck]
            read = partial(self._round, clock, left, job, events, peers=peers and None not in stuck)
            if self._within_deadline(now, read, events):
                break
        for pid in (pid for pid in pids if pid in stuck and pid in self._readers):
            with contextlib.suppress(OSError):
                events.append(bare_sample(clock.now(), pid))
        self._close_unused()
        return events

    def _round(
        self,
        clock: _RoundClock,
        pids: Collection[int],
        job: Collection[int],
        events: list[Event],
        *,
        peers: bool,
    ) -> None:
        sockets, searched = SocketTables(), 0
        while pids:
            self._sample(clock, pids, sockets, events)
            samples = [event for event in events[searched:] if isinstance(event, ProcessSample)]
            searched, self._deadline.reading = len(events), None
            pids = self._new_peers(clock.now(), samples, job, events) if peers and samples else ()

    def glance(self, now: float, pid: int) -> list[Event]:
        """Notice an exec, an exit or a new library, without reading any thread."""
        events: list[Event] = []

        def read() -> None:
            self._deadline.reading = pid
            self._open(now, pid, events)

        if pid not in self._deadline.stuck:
            self._within_deadline(now, read, events)
        return events

    def profile(self, now: float) -> list[Event]:
        events: list[Event] = []

        def read() -> None:
            for pid, reader in self._readers.items():
                if reader.has_spinners and pid not in self._deadline.stuck:
                    self._deadline.reading = pid
                    events.extend(reader.profile(now))

        if self.has_spinners:
            self._within_deadline(now, read, events)
        return events

    def _close_unused(self) -> None:
        if not self._deadline.stuck:  # closing a file on a dead mount can block too
            self._deadline.run(binaries.close_unused)

    def _within_deadline(self, now: float, read: Callable[[], None], events: list[Event]) -> bool:
        if self._deadline.run(read):
            return True
        pid = self._deadline.reading
        what = f"process {pid}" if pid else "the processes that the job is connected to"
        text = (
            f"{what}: a read did not return, as with a binary on a dead mount or a wedged driver,"
            " so stacks and waits are unknown until it does"
        )
        events.append(BlindSpot(now, text, pid))
        if pid and (alive := self._check_alive(now, pid, events)):
            stat = alive[0]
            reader = self._readers.get(pid) or Reader(pid, stat, None, self._clocks)
            self._readers[pid] = reader
            if reader.info is None:
                known = now, pid, stat.started, stat.parent, stat.name
                reader.info = ProcessInfo(*known, in_job=pid not in self.peers)
                events.append(reader.info)
        return False

    @property
    def has_spinners(self) -> bool:
        return any(reader.has_spinners for reader in self._readers.values())

    def exits(self, now: float, pids: Iterable[int] | None = None) -> list[Event]:
        """The processes that have ended since they were last read."""
        events: list[Event] = []
        for pid in list(self._readers if pids is None else pids):
            if pid in self._readers:
                self._check_alive(now, pid, events)
        if pids is not None and events:
            self._close_unused()
        self._zombies = {p: t for p, t in self._zombies.items() if os.path.exists(f"/proc/{p}")}
        return events

    def resume(self, now: float) -> None:
        """The recorder has been paused. If the job was too, its waits must not have aged."""
        for reader in self._readers.values():
            reader.sleep_ages.restart(now)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        self._readers.clear()
        self._deadline.close()

    def _sample(
        self, clock: _RoundClock, pids: Collection[int], sockets: SocketTables, events: list[Event]
    ) -> None:
        opened = []
        for pid in counted(pids, "finding processes"):
            self._deadline.reading = pid
            known = self._readers.get(pid)
            same_role = known and known.info and known.info.in_job != (pid in self.peers)
            if known and same_role and (repeated := known.repeat(clock.now(), sockets)):
                events.append(repeated)
            elif found := self._open(clock.now(), pid, events):
                opened.append(found)
        self._watch_running_threads([reader for reader, _ in opened if not reader.sampled])
        for reader, stat in counted(opened, "reading processes"):
            now, self._deadline.reading = clock.now(), reader.pid
            try:
                sampled = reader.sample(now, stat, sockets)
            except GONE:
                self._check_alive(now, reader.pid, events)
                continue
            except Exception as error:
                reader.fail("its threads", error)
                sampled = []
            # What was read while it exited or called exec is a mixture of before and after.
            alive = self._check_alive(now, reader.pid, events)
            if alive and image_identity(reader.pid, alive[1]) == reader.image:
                for event in sampled:
                    events += self._remembered(event) if isinstance(event, Exited) else [event]
                events += reader.blind_spots(now)

    def _remembered(self, exit: Exited) -> list[Event]:
        """An exit that a parent remembers, unless it is known already how the child ended."""
        events: list[Event] = []
        self._check_alive(exit.t, exit.pid, events)
        seen = self._ended.get(exit.pid)
        if seen is None:
            # Without this, a later process with the same pid would be taken for the dead one.
            parent = self._readers[exit.parent or 0].info
            in_job = parent is None or parent.in_job
            name = f"{parent.name}'s child" if parent else "child"
            events.append(ProcessInfo(exit.t, exit.pid, 0, exit.parent or 0, name, in_job=in_job))
            events.append(self._note(replace(exit, name=name)))
        elif seen.status is seen.signal is None:
            events.append(self._note(replace(seen, status=exit.status, signal=exit.signal)))
        return events

    def _note(self, exit: Exited) -> Exited:
        self._ended.pop(exit.pid, None)
        self._ended[exit.pid] = exit
        if len(self._ended) > _REMEMBERED_EXITS:
            del self._ended[next(iter(self._ended))]
        return exit

    def _check_alive(self, now: float, pid: int, events: list[Event]) -> tuple[Stat, int] | None:
        """The process's stat and a live thread. Adds an Exited if it has ended."""
        stat: Stat | None
        try:
            stat = procfs.read_stat(pid)
            tid = live_thread(pid, stat)
        except OSError:
            stat = tid = None
        reader = self._readers.get(pid)
        info = reader.info if reader else None
        replaced = reader is not None and (stat is None or stat.started != reader.started)
        if reader and (replaced or tid is None):
            self._readers.pop(pid).close()
        if replaced and info:
            events.append(self._note(Exited(now, pid, name=info.name, parent=info.parent)))
        if stat and tid is None and self._zombies.get(pid) != stat.started:
            self._zombies[pid] = stat.started
            if info is None or replaced:
                in_job = pid not in self.peers
                info = ProcessInfo(now, pid, stat.started, stat.parent, stat.name, in_job=in_job)
                events.append(info)
            events.append(self._note(_zombie_exit(now, pid, info.name, stat)))
        if stat is None or tid is None or replaced:
            self.peers.discard(pid)
            return None
        return stat, tid

    def _open(self, now: float, pid: int, events: list[Event]) -> tuple[Reader, Stat] | None:
        alive = self._check_alive(now, pid, events)
        if alive is None:
            return None
        stat, tid = alive
        image = image_identity(pid, tid)
        reader = self._readers.get(pid)
        if reader and image != reader.image:
            if image and reader.image:
                events.append(Executed(now, pid, stat.name))
            elif image is None and is_exiting(pid, tid):
                return None
            reader.close()
            reader = None
        if reader is None:
            reader = self._readers[pid] = Reader(pid, stat, image, self._clocks)
        # A process outside the job is only read: no holds, and no uprobes.
        in_job = pid not in self.peers
        reader.may_stop = self._may_stop and in_job
        try:
            events += reader.describe(now, stat, tid, in_job=in_job)
            if in_job and reader.process.code_version != reader.announced_code:
                reader.announced_code = reader.process.code_version
                self._on_new_code(reader.process)
        except GONE:
            return None
        except Exception as error:
            reader.fail("its libraries", error)
        return reader, stat

    def _new_peers(
        self, now: float, samples: list[ProcessSample], job: Collection[int], events: list[Event]
    ) -> list[int]:
        known = {*job, *self.peers}
        ours = [sample for sample in samples if sample.pid in job]
        try:
            needed = find_peers(samples, known, all_connections=False)
            # The thread that would use a connection may be stuck on something else.
            connected = find_peers(ours, known | needed, all_connections=True) if ours else set()
        except Exception as error:
            events.append(BlindSpot(now, f"could not look for processes outside the job: {error}"))
            return []
        wanted = [pid for pid in (*sorted(needed), *sorted(connected)) if not self._off_limits(pid)]
        room = MAX_PEERS - len(self.peers)
        if len(wanted) > room and not self._too_many_peers:
            self._too_many_peers = True
            text = f"only {MAX_PEERS} processes outside the job were read; name others with -p"
            events.append(BlindSpot(now, text))
        self.peers.update(wanted[:room])
        return wanted[:room]

    def _watch_running_threads(self, readers: list[Reader]) -> None:
        """A thread may be stopped only once it is known to spin, which takes a moment to learn."""

        def undecided(reader: Reader) -> bool:
            self._deadline.reading = reader.pid
            return reader.undecided()

        until = time.monotonic() + 0.3
        while readers and time.monotonic() < until:
            if readers := list(filter(undecided, readers)):
                time.sleep(0.025)


def _zombie_exit(now: float, pid: int, name: str, stat: Stat) -> Exited:
    code = stat.exit_code
    signalled = os.WIFSIGNALED(code)
    known = code != 0 or rights.may_see_exit_status(pid)
    status = os.WEXITSTATUS(code) if known and not signalled else None
    return Exited(
        now, pid, None, name, status, os.WTERMSIG(code) if signalled else None, stat.parent
    )
