"""Waits on GPUs and on other ranks."""

from collections.abc import Iterable

from msgspec.structs import replace

from futextrace.model.state import Claim, Wait
from futextrace.waits.parallel import continuity, cuda, gloo, membership, mpi
from futextrace.waits.subject import ClaimReader, Decoder, Scene, Subject


def _decode(subject: Subject) -> Wait | None:
    subject.scene.once(continuity.restore_stacks)
    # CUDA first: MPI and gloo call the driver to copy to and from a device.
    wait = cuda.decode(subject) or mpi.decode(subject) or gloo.decode(subject)
    if wait and subject.wait and subject.wait.facts.get("at_exit"):
        return replace(wait, facts={**wait.facts, "at_exit": 1})
    return wait


def _read_claims(scene: Scene) -> Iterable[Claim]:
    continuity.remember_stacks(scene)
    return membership.read_claims(scene)


DECODERS: tuple[Decoder, ...] = (_decode,)
CLAIM_READERS: tuple[ClaimReader, ...] = (_read_claims,)
