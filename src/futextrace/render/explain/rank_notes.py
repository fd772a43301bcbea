"""Notes and blind spots about parallel jobs."""

import re
from collections import defaultdict
from collections.abc import Iterator

from futextrace.analysis.actors import Process
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.driver import stalls
from futextrace.analysis.parallel.launches import Launch, Rank, cut_off, launches
from futextrace.analysis.parallel.matching import communicators, is_only_counted, memberships
from futextrace.model.snapshot import Note
from futextrace.render.explain.rank_wording import rank_list

# Where a file's name gives its version. Paths may differ between nodes with no harm.
_VERSIONED = re.compile(r"/(lib(?:mpi|mpich|nccl|cudart|cuda))\.so\.([\d.]+)$")
_NAMES = {
    "libmpi": "MPI",
    "libmpich": "MPI",
    "libnccl": "NCCL",
    "libcudart": "the CUDA runtime",
    "libcuda": "the CUDA driver",
}
_FEWEST_SAMPLES = 4
_SHOWN = 3


def notes(job: Job) -> Iterator[Note]:
    for launch in launches(job):
        live = [r for r in launch.ranks.values() if not r.gone and r.state.role == "rank"]
        yield from _version_mismatches(live)
        yield from _habitual_stragglers(live)


def _versions(process: Process) -> dict[str, str]:
    matches = filter(None, map(_VERSIONED.search, process.info.libraries))
    versions = {_NAMES[match[1]]: f"{match[1]}.so.{match[2]}" for match in matches}
    return {**versions, "Python": process.info.python} if process.info.python else versions


def _version_mismatches(ranks: list[Rank]) -> Iterator[Note]:
    users: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank in ranks:
        for runtime, version in _versions(rank.process).items():
            users[runtime][version].append(rank.number)
    for runtime, versions in users.items():
        if len(versions) > 1:
            sides = sorted(versions.items(), key=lambda side: len(side[1]))[:_SHOWN]
            listed = "; ".join(f"{version} on {rank_list(numbers)}" for version, numbers in sides)
            yield Note(
                "runtime-mismatch", f"The ranks use different versions of {runtime}: {listed}"
            )


def _share_waiting(rank: Rank) -> float | None:
    samples = rank.process.record.samples
    waiting = sum(any(t.wait and t.wait.call for t in sample.threads) for sample in samples)
    return waiting / len(samples) if len(samples) >= _FEWEST_SAMPLES else None


def _versions_seen(rank: Rank) -> set[int | None]:
    waits = (thread.wait for sample in rank.process.record.samples for thread in sample.threads)
    return {wait.version for wait in waits if wait and wait.call}


def _habitual_stragglers(ranks: list[Rank]) -> Iterator[Note]:
    """A loop that moves, but at the pace of one rank. A single long wait is a finding instead."""
    shares = {rank: share for rank in ranks if (share := _share_waiting(rank)) is not None}
    slow = [rank.number for rank, share in shares.items() if share <= 0.25]
    waiting = [rank for rank, share in shares.items() if share >= 0.75]
    moving = any(len(_versions_seen(rank)) > 2 for rank in waiting)
    if slow and moving and len(waiting) >= len(slow) and len(slow) + len(waiting) == len(shares):
        yield Note(
            "straggler",
            f"The pace is set by {rank_list(slow)}: in most samples the others were waiting",
        )


def blind_spots(job: Job) -> Iterator[str]:
    for source, host in zip(job.observed, job.hosts, strict=True):
        if source in cut_off(job):
            yield f"the trace from {host} stops early, so its ranks are taken as unseen"
    for launch in launches(job):
        if launch.unseen and any(rank.process.dumps for rank in launch.ranks.values()):
            yield f"there is no dump, log or trace of {rank_list(launch.unseen)} of {launch.size:,}"
        elif launch.unseen and _is_parallel(job, launch):
            yield (
                f"{rank_list(launch.unseen)} of {launch.size:,} could not be seen: select the "
                "launcher with -p, or merge a trace from every node"
            )
    dumped = (m for p, each in memberships(job).items() if p.dumps for _, m in each)
    if any(member.group.library == "gloo" for member in dumped):
        yield "gloo's dumps have no sends or receives, so a rank may be waiting in one unseen"
    if any(_has_nccl(job, process) for process in stalls(job)):
        yield from _nccl_limits(job)


def _is_parallel(job: Job, launch: Launch) -> bool:
    """Any process may have inherited a rank's variables."""
    return any(rank.callers or rank.process in stalls(job) for rank in launch.ranks.values())


def _has_nccl(job: Job, process: Process) -> bool:
    libraries = process.info.libraries
    mapped = any("/libnccl" in path or "/libtorch_cuda" in path for path in libraries)
    return mapped or process in communicators(job)


def _nccl_limits(job: Job) -> Iterator[str]:
    seen = [each for events in communicators(job).values() for each in events]
    members = (member for each in memberships(job).values() for _, member in each)
    read = [m.group for m in members if m.group.library == "NCCL" and not m.probed]
    if not all(map(is_only_counted, read)):
        yield "NCCL's collectives that are replayed from a CUDA graph are not compared"
        return
    if not (seen or read):
        yield (
            "no NCCL collective was seen, so the ranks' counts cannot be compared: that takes "
            "a copy of NCCL that has debug information, or `record` with uprobes from the start"
        )
        return
    if not read and any(communicator.identity is None for communicator in seen):
        yield "some NCCL communicators were not seen being made, so their counts are not compared"
    yield "NCCL's sends and receives, and collectives replayed from a CUDA graph, are not compared"
