"""Every runtime, and the order in which they are asked about a process."""

import contextlib
import struct
from collections.abc import Sequence

from futextrace.model.state import Claim
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits import cuda, cxx, kernel, libc, mpi, openblas, openmp, python, torch, zeromq
from futextrace.waits.libc import exiting
from futextrace.waits.parallel import continuity, membership
from futextrace.waits.runtime import Decoder, Level, Runtime
from futextrace.waits.subject import Scene, Subject

# Within a level the first to recognise a thread decides, so a library comes before those that it
# is built on. CUDA is the exception: MPI and gloo call it to copy to and from a device.
RUNTIMES: tuple[Runtime, ...] = (
    kernel.RUNTIME,
    zeromq.RUNTIME,
    openblas.RUNTIME,
    openmp.RUNTIME,
    cxx.RUNTIME,
    libc.RUNTIME,
    python.RUNTIME,
    cuda.RUNTIME,
    mpi.RUNTIME,
    torch.RUNTIME,
    membership.RUNTIME,
)

# The target runs on while it is read, and its memory may hold anything.
_TORN_READ = (UnreadableMemory, OSError, ValueError, struct.error)


def decode_waits(scene: Scene) -> tuple[Claim, ...]:
    """Set each thread's `wait`, and return what the process says about ownerless locks."""
    claims = _decode_level(scene, Level.KERNEL) + _decode_level(scene, Level.NATIVE)
    exiting.mark_threads(scene)
    claims += _decode_level(scene, Level.INTERPRETER)
    continuity.restore_stacks(scene)
    claims += _decode_level(scene, Level.PARALLEL)
    continuity.remember_stacks(scene)
    return tuple(claims)


def _decode_level(scene: Scene, level: Level) -> list[Claim]:
    present = [each for each in RUNTIMES if each.level == level and _is_present(scene, each)]
    decoders = [decode for runtime in present for decode in runtime.decoders]
    for subject in scene.threads:
        _decode_thread(subject, decoders)
    claims: list[Claim] = []
    for runtime in present:
        with contextlib.suppress(*_TORN_READ):
            claims += runtime.claims(scene)
    return claims


def _is_present(scene: Scene, runtime: Runtime) -> bool:
    try:
        return runtime.is_present(scene)
    except _TORN_READ:
        return False


def _decode_thread(subject: Subject, decoders: Sequence[Decoder]) -> None:
    for decode in decoders:
        try:
            wait = decode(subject)
        except _TORN_READ:  # not this kind, since its words are not all there
            continue
        if wait is not None:
            at_exit = subject.wait and subject.wait.facts.get("at_exit")
            subject.wait = exiting.marked(wait) if at_exit else wait
            return
