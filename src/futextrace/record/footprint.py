"""Looks after futextrace's own memory."""

import ctypes
import gc

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def give_back_memory() -> None:
    """Diagnoses leave cycles behind, and rounds leave holes in the heap."""
    gc.collect()
    if _trim:
        _trim(0)


def collect_rarely() -> None:
    """For a short command that builds much and frees little: collecting would only rescan it."""
    gc.set_threshold(200_000, 20, 20)
