"""Keeps the recorder's own memory flat over a long recording."""

import ctypes
import gc

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def give_back_memory() -> None:
    """Diagnoses leave cycles behind, and rounds leave holes in the heap."""
    gc.collect()
    if _trim:
        _trim(0)
