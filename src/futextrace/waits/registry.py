"""Every runtime, and the order in which they are asked about a process."""

import contextlib
import struct
from collections.abc import Sequence

from futextrace.model.state import Claim
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits import (
    asyncio,
    cuda,
    cxx,
    kernel,
    libc,
    mpi,
    openblas,
    openmp,
    python,
    rust,
    sqlite,
    torch,
    zeromq,
)
from futextrace.waits.holders import narrow_holders
from futextrace.waits.libc import exiting
from futextrace.waits.parallel import continuity, membership
from futextrace.waits.python import dask, ray
from futextrace.waits.runtime import Decoder, Level, Runtime
from futextrace.waits.sample import Sample, SampledThread

# Within a level the first to recognise a thread decides, so a library comes before those that it
# is built on. CUDA is the exception: MPI and gloo call it to copy to and from a device.
RUNTIMES: tuple[Runtime, ...] = (
    kernel.RUNTIME,
    zeromq.RUNTIME,
    sqlite.RUNTIME,
    openblas.RUNTIME,
    openmp.RUNTIME,
    rust.RUNTIME,
    cxx.RUNTIME,
    libc.RUNTIME,
    ray.RUNTIME,
    dask.RUNTIME,
    python.RUNTIME,
    asyncio.RUNTIME,
    cuda.RUNTIME,
    mpi.RUNTIME,
    torch.RUNTIME,
    membership.RUNTIME,
)

# The target runs on while it is read, and its memory may hold anything.
_TORN_READ = (UnreadableMemory, OSError, ValueError, struct.error)


def decode_waits(sample: Sample) -> tuple[Claim, ...]:
    """Set each thread's `wait`, and return what the process says about ownerless locks."""
    claims = _decode_level(sample, Level.KERNEL) + _decode_level(sample, Level.NATIVE)
    narrow_holders(sample)
    exiting.mark_threads(sample)
    claims += _decode_level(sample, Level.INTERPRETER)
    continuity.restore_stacks(sample)
    claims += _decode_level(sample, Level.PARALLEL)
    continuity.remember_stacks(sample)
    return tuple(claims)


def _decode_level(sample: Sample, level: Level) -> list[Claim]:
    present = [each for each in RUNTIMES if each.level == level and _is_present(sample, each)]
    decoders = [decode for runtime in present for decode in runtime.decoders]
    for thread in sample.threads:
        _decode_thread(thread, decoders)
    claims: list[Claim] = []
    for runtime in present:
        with contextlib.suppress(*_TORN_READ):
            claims += runtime.claims(sample)
            sample.tasks += tuple(runtime.tasks(sample))
    return claims


def _is_present(sample: Sample, runtime: Runtime) -> bool:
    try:
        return runtime.is_present(sample)
    except _TORN_READ:
        return False


def _decode_thread(thread: SampledThread, decoders: Sequence[Decoder]) -> None:
    for decode in decoders:
        try:
            wait = decode(thread)
        except _TORN_READ:  # not this kind, since its words are not all there
            continue
        if wait is not None:
            at_exit = thread.wait and thread.wait.facts.get("at_exit")
            thread.wait = exiting.marked(wait) if at_exit else wait
            return
