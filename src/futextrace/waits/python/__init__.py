"""Waits in CPython and its libraries."""

from futextrace.waits.python import registry, semlocks
from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = (registry.decode,)
CLAIM_READERS: tuple[ClaimReader, ...] = (semlocks.read_claims,)
