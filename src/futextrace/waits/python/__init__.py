"""Waits in CPython and its libraries."""

from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = ()
CLAIM_READERS: tuple[ClaimReader, ...] = ()
