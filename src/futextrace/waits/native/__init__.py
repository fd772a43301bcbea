"""Waits in the C and C++ runtimes."""

from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = ()
CLAIM_READERS: tuple[ClaimReader, ...] = ()
