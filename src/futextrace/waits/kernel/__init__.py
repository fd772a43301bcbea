"""Waits on kernel objects."""

from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = ()
CLAIM_READERS: tuple[ClaimReader, ...] = ()
