"""Waits in the C and C++ runtimes."""

from futextrace.model.state import Wait
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits.native import (
    barrier,
    blas,
    condvar,
    exiting,
    future,
    join,
    libc_locks,
    mutex,
    once,
    openmp,
    rwlock,
    semaphore,
    spinlock,
    zmq,
)
from futextrace.waits.subject import ClaimReader, Decoder, Subject

# Libraries come before the primitives that they are built on, and named waits before nameless ones.
_KINDS: tuple[Decoder, ...] = (
    zmq.decode,
    blas.decode,
    openmp.decode,
    future.decode,
    once.decode_guard,
    spinlock.decode,
    rwlock.decode,
    barrier.decode,
    condvar.decode,
    join.decode,
    mutex.decode,
    semaphore.decode,
    once.decode_once,
    libc_locks.decode_stdio,
    libc_locks.decode_bare,
)


def _decode(subject: Subject) -> Wait | None:
    wait = subject.wait
    for decode in _KINDS:
        try:
            if found := decode(subject):
                wait = found
                break
        except (UnreadableMemory, OSError):  # not this kind, since its words are not all there
            continue
    return wait and exiting.mark(subject, wait)


DECODERS: tuple[Decoder, ...] = (_decode,)
CLAIM_READERS: tuple[ClaimReader, ...] = ()
