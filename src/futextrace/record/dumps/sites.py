"""Chooses the few frames that say where a collective was called."""

import re
from collections.abc import Iterable
from functools import lru_cache

Site = tuple[tuple[str, str, int], ...]

_FRAMES_KEPT = 4
_FILE_LENGTH = 400
_WRAPPERS = re.compile(r"(?:^|/)torch/|^\?\?$|^$|\.(?:cpp|cc|c|h|so[.\d]*)$")


def call_site(frames: Iterable[tuple[str, str, int]]) -> Site:
    """The callers outside torch or, if there are none, as in a backward pass, those inside it."""
    callers: list[tuple[str, str, int]] = []
    wrappers: list[tuple[str, str, int]] = []
    for function, file, line in frames:
        file = file[-_FILE_LENGTH:]
        (wrappers if _is_wrapper(file) else callers).append((function[:200], file, line))
        if len(callers) == _FRAMES_KEPT:
            break
    return tuple(callers or wrappers[:_FRAMES_KEPT])


@lru_cache(1024)
def _is_wrapper(file: str) -> bool:
    return bool(_WRAPPERS.search(file))
