"""The one interface to a runtime: the kernel, a language's, or a library that has its own waits."""

import re
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

from futextrace.model.state import Claim, TaskGroup, Wait
from futextrace.waits.sample import Sample, SampledThread

# Returns None if the thread is not in this kind of wait. May raise UnreadableMemory or OSError.
Decoder = Callable[[SampledThread], Wait | None]


class Level(IntEnum):
    """A decoder sees, in every thread's `wait`, what the levels below its own made of it.

    So a futex turns out to be a semaphore, and the semaphore a Python lock.
    """

    KERNEL = 0
    NATIVE = 1
    INTERPRETER = 2
    PARALLEL = 3


class Runtime(Struct, frozen=True):
    name: str
    level: Level
    decoders: tuple[Decoder, ...] = ()  # what its threads wait for; the first answer counts
    # Asked once a round. One that can be linked statically may leave no sign, and must say yes.
    is_present: Callable[[Sample], bool] = lambda sample: True
    # What the process's state says about resources with no owner. Asked after its level's decoders.
    claims: Callable[[Sample], Iterable[Claim]] = lambda sample: ()
    tasks: Callable[[Sample], Iterable[TaskGroup]] = lambda sample: ()  # actors beside its threads


def has_library(sample: Sample, name: re.Pattern[str]) -> bool:
    """Whether the base name of some mapped code matches."""
    return _any_matches(sample.process.library_names, name)


@lru_cache(maxsize=1024)
def _any_matches(names: frozenset[str], pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.match, names))
