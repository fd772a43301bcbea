"""OpenBLAS's own thread pool, whose callers spin until its threads have done their share."""

import re
from itertools import takewhile

from futextrace.model.state import Owner, Wait
from futextrace.tracee.symbols import Symbols
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.libc import pools
from futextrace.waits.libc.callers import in_glibc, names
from futextrace.waits.openmp import teams
from futextrace.waits.runtime import Level, Runtime, has_library
from futextrace.waits.sample import Sample, SampledThread

_LIBRARY = re.compile(r"lib(\w*openblas|blas\.so)")


def _lost_its_pool(sample: Sample) -> bool:
    """OpenBLAS stops its pool before a fork, unless the fork bypasses or races with the handler."""
    if not sample.once(is_forked) or any(
        not pools.has_whole_stack(thread) or pools.started_by(thread, _LIBRARY)
        for thread in sample.threads
    ):
        return False
    process = sample.process
    believes_it_has_one = process.part(Symbols).addresses_of("blas_server_avail")
    return not believes_it_has_one or any(map(process.memory.u32, believes_it_has_one))


def decode(thread: SampledThread) -> Wait | None:
    frames = pools.innermost_in(thread, _LIBRARY)
    if not frames:
        return None
    sample, below = thread.sample, thread.wait
    if pools.never_left(thread, _LIBRARY):
        if below is None or below.kind != "futex" or "cond_" not in _system_names(thread):
            return None
        return Wait("blas-pool", "work", below.key, "the next BLAS job", timeout=below.timeout)
    # The OpenMP build has the same functions, and no threads of its own to lose.
    shares_work = "exec_blas" in names(frames) and not teams.is_member(thread)
    if not shares_work or "mutex" in _system_names(thread) or not sample.once(_lost_its_pool):
        return None
    return Wait(
        "blas-pool",
        "result",
        f"blas-pool:{sample.process.pid}",
        "OpenBLAS's thread pool",
        (Owner(),),
        evidence="stack",
        restless=below is None,
        facts=lost_in_fork("OpenBLAS's threads"),
    )


def _system_names(thread: SampledThread) -> str:
    return names(list(takewhile(in_glibc, thread.native)))


RUNTIME = Runtime("OpenBLAS", Level.NATIVE, (decode,), lambda sample: has_library(sample, _LIBRARY))
