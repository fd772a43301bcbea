"""Looks after futextrace's own memory."""

import atexit
import ctypes
import gc

_RARELY = 200_000
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def give_back_memory() -> None:
    """Diagnoses leave cycles behind, and rounds leave holes in the heap."""
    if gc.get_threshold()[0] == _RARELY:
        return
    gc.collect()
    if _trim:
        _trim(0)


def collect_rarely() -> None:
    """For a short command that builds much and frees little: collecting would only rescan it."""
    gc.set_threshold(_RARELY, 20, 20)
    atexit.register(gc.freeze)  # Python collects again as it exits
