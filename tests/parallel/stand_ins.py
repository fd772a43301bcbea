"""Builds the stand-ins for the CUDA driver, NCCL and NVML, and starts jobs on them."""

import sys

from futextrace.api import events, open_job
from tests.support.cli import why
from tests.support.jobs import PROGRAMS, build


def library_path(tail_jump=False, dwarf=False):
    """NVIDIA's wheels of NCCL have symbols, and up to 2.31 also DWARF."""
    shared = ("-shared", "-fPIC")
    shape = ("-DTAIL_JUMP",) if tail_jump else ()
    driver = build("parallel/stand_in_cuda.c", *shared, "-s", *shape, name="libcuda.so.1")
    linked = (f"-L{driver.parent}", "-l:libcuda.so.1")
    runtime = build("parallel/stand_in_cudart.c", *shared, "-s", *linked, name="libcudart.so.12")
    debug = ("-g",) if dwarf else ()
    nccl = build("parallel/stand_in_nccl.c", *shared, "-O0", *debug, *linked, name="libnccl.so.2")
    nvml = build("parallel/stand_in_nvml.c", *shared, "-s", "-w", name="libnvidia-ml.so.1")
    return ":".join(str(library.parent) for library in (driver, runtime, nccl, nvml))


def in_a_container(folder):
    """A prefix that gives a command copies of the libraries that only it can see."""
    copy = " ".join(f"{each}/lib*" for each in library_path().split(":"))
    script = f'mount -t tmpfs none {folder}; cp {copy} {folder}; LD_LIBRARY_PATH={folder} exec "$@"'
    return ("unshare", "--mount", "--pid", "--fork", "sh", "-ec", script, "sh")


def start(jobs, scenario, ranks, prefix=()):
    program = PROGRAMS / "parallel/on_stand_ins.py"
    job = jobs.start(*prefix, sys.executable, program, scenario, ranks, ready=None)
    job.wait_for("started", ranks)
    return job


def load_libraries(job, ranks):
    job.tell()
    job.wait_for("loaded", ranks)


def begin_work(job, ranks):
    job.tell()
    job.wait_for("ready", ranks)


def rank_states(job, folder):
    """What `why` reads of each rank, and its blind spots about NCCL."""
    report = why(job, "--window", "1", "-o", folder / "look.ftx", "--force")
    past = (each.event for each in open_job(folder / "look.ftx").events())
    samples = {event.pid: event for event in past if isinstance(event, events.ProcessSample)}
    states = [claim.rank for sample in samples.values() for claim in sample.claims if claim.rank]
    spots = [spot for spot in report["blind_spots"] if "NCCL" in spot]
    return sorted((s for s in states if s.role == "rank"), key=lambda state: state.rank), spots


def run(jobs, scenario, ranks):
    job = start(jobs, scenario, ranks)
    load_libraries(job, ranks)
    begin_work(job, ranks)
    return job
