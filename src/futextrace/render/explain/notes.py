"""Suspicious facts that are not waits, and what could not be seen."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from futextrace.analysis.actors import Process
from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.deaths import restarts
from futextrace.analysis.job import Job
from futextrace.analysis.verdict import Judgement
from futextrace.model.snapshot import Finding, Note
from futextrace.render.explain.wording import fate, process_name

# Wheels rename the libraries that they bundle: libgomp-a34b3233.so.1.
_RUNTIMES = {
    "Python": re.compile(r"libpython\d\.\d+\w*\.so"),
    "OpenMP": re.compile(r"lib(gomp|i?omp5?)(-\w+)?\.so"),
    "MPI": re.compile(r"lib(mpi|mpich|mpi_cray|mpi_ibm)(-\w+)?\.so"),
    "NCCL": re.compile(r"libnccl(-[0-9a-f]+)?\.so"),
    "CUDA": re.compile(r"libcudart(-\w+)?\.so"),
}
_OTHER_RUNTIMES = {
    "jvm": ("a JVM", "`jstack {pid}`"),
    "go": ("a Go program", "`dlv attach {pid}`, then `goroutines`,"),
    "node": ("Node.js", "`node inspect -p {pid}`"),
    "dotnet": (".NET", "`dotnet-stack report -p {pid}`"),
    "beam": ("the Erlang VM", "`observer`, from a remote shell,"),
}
_SPLICES = ("splice", "tee", "vmsplice")
_CULPRITS_CONSULTED = 16


@lru_cache(maxsize=256)
def _runtime_copies(
    executable: str | None, libraries: tuple[str, ...]
) -> list[tuple[str, list[str]]]:
    copies: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(libraries):
        for runtime, pattern in _RUNTIMES.items():
            if pattern.match(path.rpartition("/")[2]):
                copies[runtime].append(path)
    # A static interpreter is a copy too. One that links libpython looks the same from here,
    # unless the library belongs to another version or another installation.
    interpreter = re.fullmatch(r"(.*)/bin/python(\d\.\d+)\w*", executable or "")
    if interpreter and executable and len(copies["Python"]) == 1:
        prefix, version = interpreter.groups()
        library = copies["Python"][0]
        if f"libpython{version}" not in library or not library.startswith(prefix):
            copies["Python"].insert(0, executable)
    return [(runtime, paths) for runtime, paths in copies.items() if len(paths) > 1]


def runtime_mismatches(job: Job) -> Iterator[Note]:
    affected: dict[tuple[str, tuple[str, ...]], list[Process]] = defaultdict(list)
    for process in job.live:
        for runtime, paths in _runtime_copies(process.info.executable, process.info.libraries):
            affected[runtime, tuple(paths)].append(process)
    for (runtime, copies), processes in affected.items():
        yield Note(
            "runtime-mismatch",
            f"{_some(processes)} loaded {len(copies)} copies of the {runtime} runtime: "
            f"{' and '.join(copies)}",
        )


def restart_loops(job: Job) -> Iterator[Note]:
    for parent, failed in restarts(job):
        last = failed[-1]
        yield Note(
            "restart-loop",
            f"{process_name(parent)} keeps starting {last.info.name}, which has failed "
            f"{len(failed)} times in a row; the last one {fate(last)}",
        )


def _some(processes: list[Process]) -> str:
    first = process_name(processes[0])
    return first if len(processes) == 1 else f"{first} and {len(processes) - 1} more"


def blind_spots(judgement: Judgement, findings: Sequence[Finding]) -> Iterator[str]:
    job = judgement.graph.job
    several_hosts = len(set(job.hosts)) > 1
    for observed, host in zip(job.observed, job.hosts, strict=True):
        prefix = f"{host}: " if several_hosts else ""
        yield from (f"{prefix}{problem}" for problem in observed.problems)
        yield from (f"{prefix}{spot}" for spot in observed.blind_spots)
    if dropped := sum(observed.dropped for observed in job.observed):
        yield f"the probes dropped {dropped} events, so history does not count as evidence"
    yield from _unreadable_runtimes(job)
    yield from _uncounted(judgement, findings)
    yield from _unmeasured(judgement)


def _unmeasured(judgement: Judgement) -> Iterator[str]:
    overdue = any(Assumption.OVERDUE in each.assumptions for each in judgement.conclusions)
    if overdue and (threads := judgement.standstill.unmeasured):
        yield (
            f"{_some(list(dict.fromkeys(thread.process for thread in threads)))}: spins or loops"
            " with no counter to tell work from a hang, so time alone will not end the job;"
            " name its log or checkpoint with --progress"
        )


def _unreadable_runtimes(job: Job) -> Iterator[str]:
    users: dict[str, list[Process]] = defaultdict(list)
    for process in job.live:
        if process.runtime:
            users[process.runtime].append(process)
    for runtime, processes in users.items():
        name, tool = _OTHER_RUNTIMES.get(runtime, (runtime, "its own tools"))
        yield (
            f"{_some(processes)}: the waits inside {name} cannot be read; "
            f"{tool.format(pid=processes[0].pid)} shows them"
        )


def _uncounted(judgement: Judgement, findings: Sequence[Finding]) -> Iterator[str]:
    """Traffic that is not counted matters only to a finding that says that there was none."""
    users: dict[str, dict[Process, None]] = defaultdict(dict)
    job = judgement.graph.job
    for conclusion, finding in zip(judgement.conclusions, findings, strict=True):
        guessed = conclusion.root.grade is Grade.GUESSED
        for thread in islice(conclusion.culprits, _CULPRITS_CONSULTED):
            process, wait = thread.process, thread.wait
            awaited = (
                {process.files[f.fd].kind for f in wait.files if f.fd in process.files}
                if wait
                else set()
            )
            spins = guessed and (
                thread.motion == "busy" or bool(wait and wait.restless and wait.version is None)
            )
            kinds = {file.kind for file in process.files.values()}
            seen = (t for sample in process.record.samples[-8:] for t in sample.threads)
            peers = (job.sharers(process, f"{key}:0") for key in process.info.shared_memory)
            bears = {
                "io_uring": "io_uring" in awaited or ("io_uring" in kinds and finding.stage),
                "RDMA": "rdma" in kinds and guessed,
                "splice": finding.messages and any(t.syscall in _SPLICES for t in seen),
                "shared memory": spins and any(len(sharers) > 1 for sharers in peers),
            }
            for name in filter(bears.get, bears):
                users[name][process] = None
    for name, processes in users.items():
        yield f"{_some(list(processes))}: uses {name}, whose traffic is not counted"
