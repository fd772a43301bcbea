"""Builds the stand-ins for the CUDA driver, NCCL and NVML, and starts jobs on them."""

import sys

from tests.support.jobs import PROGRAMS, build


def library_path():
    shared = ("-shared", "-fPIC", "-s")
    driver = build("parallel/stand_in_cuda.c", *shared, name="libcuda.so.1")
    linked = (f"-L{driver.parent}", "-l:libcuda.so.1")
    nccl = build("parallel/stand_in_nccl.c", *shared, "-O0", *linked, name="libnccl.so.2")
    nvml = build("parallel/stand_in_nvml.c", *shared, "-w", name="libnvidia-ml.so.1")
    return ":".join(str(library.parent) for library in (driver, nccl, nvml))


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


def run(jobs, scenario, ranks):
    job = start(jobs, scenario, ranks)
    load_libraries(job, ranks)
    begin_work(job, ranks)
    return job
