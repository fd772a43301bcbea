"""Waits on GPUs and on other ranks."""

from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = ()
CLAIM_READERS: tuple[ClaimReader, ...] = ()
