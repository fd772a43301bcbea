"""Suspicious facts that are not waits, and what could not be seen."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from futextrace.analysis.job import Job, Process
from futextrace.model.snapshot import Note
from futextrace.render.explain.wording import process_name

# Wheels rename the libraries that they bundle: libgomp-a34b3233.so.1.
_RUNTIMES = {
    "Python": re.compile(r"libpython\d\.\d+\w*\.so"),
    "OpenMP": re.compile(r"lib(gomp|i?omp5?)(-\w+)?\.so"),
    "MPI": re.compile(r"lib(mpi|mpich|mpi_cray|mpi_ibm)(-\w+)?\.so"),
    "NCCL": re.compile(r"libnccl(-[0-9a-f]+)?\.so"),
    "CUDA": re.compile(r"libcudart(-\w+)?\.so"),
}
_UNSEEN_TRANSPORTS = {"rdma": "RDMA", "io_uring": "io_uring"}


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


def _some(processes: list[Process]) -> str:
    first = process_name(processes[0])
    return first if len(processes) == 1 else f"{first} and {len(processes) - 1} more"


def blind_spots(job: Job) -> Iterator[str]:
    several_hosts = len(set(job.hosts)) > 1
    for observed, host in zip(job.observed, job.hosts, strict=True):
        prefix = f"{host}: " if several_hosts else ""
        yield from (f"{prefix}{problem}" for problem in observed.problems)
        yield from (f"{prefix}{spot}" for spot in observed.blind_spots)
    if dropped := sum(observed.dropped for observed in job.observed):
        yield f"the probes dropped {dropped} events, so history does not count as evidence"

    users: dict[str, list[Process]] = defaultdict(list)
    sharers: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for process in job.live:
        kinds = {file.kind for file in process.files.values()}
        used = {name for kind, name in _UNSEEN_TRANSPORTS.items() if kind in kinds}
        seen = (thread for sample in process.record.samples[-8:] for thread in sample.threads)
        if any(thread.syscall in ("splice", "tee", "vmsplice") for thread in seen):
            used.add("splice")
        for name in sorted(used):
            users[name].append(process)
        for key in set(process.info.shared_memory):
            sharers[process.machine, key].append(process)
    for name, processes in users.items():
        yield f"{_some(processes)}: uses {name}, whose traffic is not counted"
    if sharing := list(
        dict.fromkeys(p for group in sharers.values() if len(group) > 1 for p in group)
    ):
        yield f"{_some(sharing)} share memory; messages passed through it are not counted"
