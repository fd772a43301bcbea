"""Made-up recorders that write real traces on a made-up clock, which `watch`'s sleeps advance."""

import os
import time

from futextrace.analysis.observations import Observations
from futextrace.model.events import Exited, ProcessInfo, ProcessSample, Started, Stopped
from futextrace.model.ranks import RankCall, RankState
from futextrace.model.state import Claim, Frame, ThreadSample, Wait
from futextrace.trace.writer import TraceWriter

RANKS = 4
PID = 40


def call(operation, version=1):
    found = RankCall(
        "MPI", operation, "everyone", group="world", members=((0, RANKS, 1),), counted=True
    )
    key = f"ranks:{operation}"
    return Wait("collective", "ranks", key, operation, version=version, call=found, counted=True)


def looping(rank, at):
    return call("MPI_Allreduce", int(at * 100))


def mismatched_from(moment):
    def behaviour(rank, at):
        if at < moment:
            return looping(rank, at)
        return call("MPI_Allreduce" if rank == 1 else "MPI_Barrier")

    return behaviour


def rank_1_works(rank, at):
    """For as long as it likes, while the others wait for it."""
    return None if rank == 1 else call("MPI_Barrier")


class Recorder:
    def __init__(
        self, world, rank, behaviour, start, end, silent, skew, gap, burst, name, **writing
    ):
        self._world, self._rank, self._behaviour = world, rank, behaviour
        self._end, self._silent, self._skew, self._gap = end, silent, skew, gap
        self._path, self._writing = world.folder / name, writing
        self._due, self._writer, self._observed = start, None, Observations()
        self._runs, self._wait = 0, None
        self._burst, self._flush_due = burst, 0.0
        self.done = False

    def step(self):
        at = self._world.at
        if self.done or at < self._due or self._silent[0] <= at < self._silent[1]:
            return
        t, rank, events = 1000.0 * (1 + self._rank) + at, self._rank, []
        if self._writer is None:
            self._writer = TraceWriter(self._path, force=True, **self._writing)
            host, wall = f"node{rank + 1}", self._world.time() + self._skew
            events = [
                Started(t, host, f"boot-of-{host}", 1, wall, "ptrace", "0.1.0", "solver"),
                ProcessInfo(t, PID, int(t), 1, "solver", rank=rank, world_size=RANKS),
            ]
        self.done, self._due = at >= self._end, at + self._gap
        ending = [Exited(t, PID, status=0), Stopped(t, "job ended")]
        events += ending if self.done else [self._sample(t, at)]
        for event in events:
            self._observed.add(event)
        self._writer.write(events)
        if at < self._flush_due:
            return
        self._flush_due = at + self._burst
        self._writer.flush()
        if self.done:
            self._writer.close()
        elif self._writer.wants_keyframe(t):
            self._writer.write_keyframe(t, self._observed.keyframe())
        os.utime(self._path, (self._world.time(),) * 2)

    def _sample(self, t, at):
        wait = self._behaviour(self._rank, at)
        self._runs += wait is None or wait != self._wait
        self._wait = wait
        place = wait.label if wait else f"compute{self._runs}"
        stack = (Frame(place, "libmpi.so" if wait else "solver"), Frame("main", "solver"))
        state, cpu, runs = "S" if wait else "R", 0.5 * self._runs, self._runs
        thread = ThreadSample(PID, 1, "solver", state, cpu, runs, runs, stack=stack, wait=wait)
        claim = Claim("rank", held=False, rank=RankState("launch", self._rank, RANKS))
        return ProcessSample(t, PID, (thread,), claims=(claim,))


class World:
    """Stands in for the module `time`."""

    thread_time = staticmethod(lambda: 0.0)

    def __init__(self, folder):
        self.folder = folder
        self.at = 0.0
        self.each_step = lambda: None
        self._epoch = time.time()
        self._recorders = []

    def record(self, behaviour, ranks=range(RANKS), *, run="job", **how):
        how = {"start": 0, "end": 1e9, "silent": (0, 0), "skew": 0, "gap": 1.0, "burst": 0} | how
        self._recorders += [
            Recorder(self, rank, behaviour, name=f"{run}-{rank}.ftx", **how) for rank in ranks
        ]

    def monotonic(self):
        return 77_000.0 + self.at

    def time(self):
        return self._epoch + self.at

    def sleep(self, seconds):
        until = self.at + seconds
        while self.at < until:
            self.at += 0.25
            self.each_step()
            for recorder in self._recorders:
                recorder.step()
