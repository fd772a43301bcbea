"""Keeps a very large job small: of ranks that stand alike, only the first keeps its idle threads.

Most of a rank's threads are its libraries' pools, asleep until there is work. While the rank waits
for other ranks, no chain leads to them. `is_exact` checks that on the result, where the first rank
stands for the rest.
"""

from collections.abc import Hashable, Iterator

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Grade
from futextrace.analysis.graph import threads_in
from futextrace.analysis.job import Job
from futextrace.analysis.observations import Observations, ProcessRecord
from futextrace.analysis.progress import RECENT, WATCHED, Movement, Progress
from futextrace.analysis.traits import is_private
from futextrace.analysis.verdict import Judgement
from futextrace.model.events import ProcessSample
from futextrace.model.state import ThreadSample

_FOR_RANKS = ("ranks", "device")  # natures of waits that lead to other ranks, and no further


class _Kind(Struct):
    first: ProcessSample  # this also keeps the ids in the kind's key from being reused
    record: ProcessRecord
    places: list[int]  # of the idle threads, among a rank's
    others: int = 0


class Grouping:
    """Give it each recorder's observations as they are read."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def add(self, observed: Observations) -> None:
        for record in observed.processes.values():
            resting = _resting(record)
            if not (resting and record.info and record.info.in_job):
                continue
            info, latest = record.info, record.samples[-1]
            # Equal stacks are one object once they have been read.
            threads = tuple((id(t.stack), t.tid in resting and _kind_of(t)) for t in latest.threads)
            code = observed.started.code if observed.started else ()
            key = frozenset(info.libraries), info.executable, info.python, code, threads
            if (kind := self._kinds.get(key)) is None:
                places = list(_of_libraries(Process("", "", record, observed), resting))
                self._kinds[key] = _Kind(latest, record, places)
            elif kind.places:
                _leave_out(record, {latest.threads[place].tid for place in kind.places})
                kind.others += 1

    def examples(self, job: Job) -> dict[Thread, int]:
        """The idle threads that were kept, each with the number of others that it stands for."""
        kinds = {id(kind.record): kind for kind in self._kinds.values() if kind.others}
        return {
            process.by_tid[kind.first.threads[place].tid]: kind.others
            for process in job.live
            if (kind := kinds.get(id(process.record)))
            for place in kind.places
        }

    def is_exact(self, judgement: Judgement) -> bool:
        """Whether the threads that were left out would have changed nothing."""
        job = judgement.graph.job
        examples = self.examples(job)
        # Where two recorders have read one process, only one of the readings counts.
        records = {id(process.record) for process in job.live if process.info.in_job}
        firsts = (id(kind.record) for kind in self._kinds.values() if kind.others)
        thinned = sum(bool(process.record.left_out) for process in job.live)
        if thinned < sum(k.others for k in self._kinds.values()) or not records.issuperset(firsts):
            return False
        for conclusion in judgement.conclusions:
            involved = (*conclusion.culprits, *conclusion.victims)
            about = (thread for threads in conclusion.assumptions.values() for thread in threads)
            if not examples.keys().isdisjoint((*involved, *about)):
                return False
            links = filter(None, map(judgement.graph.links.get, involved))
            # Any other wait may be for whichever thread of a rank will answer.
            for link in (k for k in links if not (k.wait.nature in _FOR_RANKS or k.wait.owners)):
                reached = threads_in(link.ways, Grade.READ)
                if any(thread.process.record.left_out for thread in reached):
                    return False
        return True


def _kind_of(thread: ThreadSample) -> Hashable:
    return thread.wait and (thread.wait.kind, thread.wait.nature)


def _resting(record: ProcessRecord) -> set[int]:
    """The tids that nothing names and that have long slept, if the main thread waits for ranks."""
    if record.exit or len(record.samples) < 2:
        return set()
    latest = record.samples[-1]
    main = next((thread.wait for thread in latest.threads if thread.tid == record.pid), None)
    earlier = [sample for sample in record.samples if latest.t - sample.t >= RECENT][-1:]
    before = (earlier or record.samples)[0]
    if not main or main.nature not in _FOR_RANKS or latest.tasks or latest.t - before.t < WATCHED:
        return set()
    then = {t.tid: (t.started, t.sleeps, t.wait and t.wait.version) for t in before.threads}
    resting, named = set(), {claim.tid for claim in latest.claims}
    for thread in latest.threads:
        if not (wait := thread.wait):
            continue
        if wait.owners or wait.reachers:
            named.update((owner.tid for owner in wait.owners), wait.reachers)
        elif (
            (wait.nature == "work" or (wait.nature == "signal" and is_private(wait)))
            and not (wait.files or wait.call or wait.facts.get("at_exit") or thread.handling)
            and thread.state == "S"
            and then.get(thread.tid) == (thread.started, thread.sleeps, wait.version)
        ):
            resting.add(thread.tid)
    return resting - named


def _of_libraries(process: Process, tids: set[int]) -> Iterator[int]:
    """The places of those of the threads that have none of the user's code on their stacks."""
    for place, sample in enumerate(process.record.samples[-1].threads):
        stack = process.code.mark(sample.stack)
        thread = Thread(process, "", sample, Movement("blocked", Progress.STILL), stack, stack)
        if sample.tid in tids and thread.is_library:
            yield place


def _leave_out(record: ProcessRecord, tids: set[int]) -> None:
    record.left_out = len(tids)
    before: ProcessSample | None = None
    for place, sample in enumerate(record.samples):
        threads = tuple([thread for thread in sample.threads if thread.tid not in tids])
        sample = record.samples[place] = replace(sample, threads=threads)
        # What stands still is the same in each sample, and is kept once.
        for field in ("threads", "sockets", "claims") if before else ():
            if getattr(sample, field) == getattr(before, field):
                force_setattr(sample, field, getattr(before, field))
        before = sample
