"""Who has died, and which death explains a wait or the end of the job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from futextrace.analysis import causes, facts
from futextrace.analysis.actors import Process
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.links.memory import departures
from futextrace.analysis.traits import is_shared

_IN_A_ROW = 5
_LAST_MOMENTS = 30.0  # a launcher takes up to this long to give up after a rank has failed


def died_at(process: Process) -> float:
    event = process.raised or process.record.exit
    return process.at(event.t) if event else 0.0


@per_job
def deaths(job: Job) -> list[Process]:
    """Earliest first."""
    return sorted((p for p in job.processes if p.info.in_job and p.has_failed), key=died_at)


def _first(processes: Iterable[Process | None]) -> Process | None:
    """A mere status says least: shell scripts are full of commands that fail harmlessly."""

    def is_plain(process: Process) -> bool:
        exit = process.record.exit
        return not (process.raised or process.rank is not None or (exit and exit.signal))

    failed = (process for process in processes if process and process.has_failed)
    return min(failed, key=lambda process: (is_plain(process), died_at(process)), default=None)


def behind(job: Job, cause: causes.Cause) -> Process | None:
    """The first of the deaths that explain a cause."""
    return _first(_suspects(job, cause))


def _suspects(job: Job, cause: causes.Cause) -> Iterator[Process | None]:
    for thread in (*cause.culprits, *(link.waiter for link in cause.links)):
        if thread.process.raised:
            yield thread.process
    fact = getattr(cause, "fact", None)
    gone = fact.gone if isinstance(fact, facts.OnDevice) else fact
    if isinstance(gone, facts.RanksGone):
        yield from (rank.process for rank in gone.launch.ranks.values() if rank.gone)
    elif isinstance(fact, facts.Gone | facts.Deserted) and fact.process:
        yield fact.process
    elif isinstance(cause, causes.PeerLeft):
        yield cause.peer
    elif isinstance(cause, causes.OwnerGone | causes.LostTask | causes.Unended):
        waiter, wait = cause.culprits[0], cause.culprits[0].wait
        # Another process's death explains nothing about a lock in private memory.
        if wait and (wait.nature != "lock" or is_shared(wait)):
            yield from (each for each in departures(job, waiter) if isinstance(each, Process))


def restarts(job: Job) -> Iterator[tuple[Process, list[Process]]]:
    """Live parents, each with the runs of one program that have lately failed one after another."""
    for parent in job.live:
        runs: dict[str, list[Process]] = defaultdict(list)
        for child in sorted((c for c in job.children(parent) if c.record.exit), key=died_at):
            runs[child.info.name] = [*runs[child.info.name], child] if child.has_failed else []
        now = parent.at(parent.observed.now)
        failed = max(runs.values(), key=len, default=[])
        if len(failed) >= _IN_A_ROW and died_at(failed[-1]) >= now - _LAST_MOMENTS:
            yield parent, failed


def of_job(job: Job) -> Process | None:
    """Of a job that has ended, the death that began its end; None if it ended well."""

    def is_top(process: Process) -> bool:
        parent = job.parent(process)
        return parent is None or not parent.info.in_job

    end = max((died_at(process) for process in deaths(job) if is_top(process)), default=None)
    if end is None:
        return None
    return _first(process for process in deaths(job) if died_at(process) >= end - _LAST_MOMENTS)
