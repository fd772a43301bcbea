"""Waits on GPUs and on other ranks."""

from futextrace.waits.parallel import cuda, gloo, membership, mpi
from futextrace.waits.subject import ClaimReader, Decoder

# CUDA first: MPI and gloo call the driver to copy to and from a device.
DECODERS: tuple[Decoder, ...] = (cuda.decode, mpi.decode, gloo.decode)
CLAIM_READERS: tuple[ClaimReader, ...] = (membership.read_claims,)
