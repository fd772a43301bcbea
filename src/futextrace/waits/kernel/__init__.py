"""Waits on the kernel's own objects."""

from futextrace.waits.kernel import futex
from futextrace.waits.subject import ClaimReader, Decoder

DECODERS: tuple[Decoder, ...] = (futex.decode, futex.decode_several)
CLAIM_READERS: tuple[ClaimReader, ...] = ()
