"""Runs the decoders over a process, from the kernel's view up to the application's."""

import struct

from futextrace.model.state import Claim
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits import kernel, native, parallel, python
from futextrace.waits.subject import Scene

# In each layer the first decoder that recognises a thread replaces what the layers below saw:
# a futex turns out to be a semaphore, and the semaphore a Python lock.
_LAYERS = (kernel, native, python, parallel)

# The target runs on while it is read, and its memory may hold anything.
_TORN_READ = (UnreadableMemory, OSError, ValueError, struct.error)


def decode_waits(scene: Scene) -> tuple[Claim, ...]:
    """Set each thread's `wait`, and return what the process says about ownerless locks."""
    claims: list[Claim] = []
    for layer in _LAYERS:
        for subject in scene.threads:
            for decode in layer.DECODERS:
                try:
                    wait = decode(subject)
                except _TORN_READ:
                    continue
                if wait is not None:
                    subject.wait = wait
                    break
        for read_claims in layer.CLAIM_READERS:
            try:
                claims += read_claims(scene)
            except _TORN_READ:
                continue
    return tuple(claims)
