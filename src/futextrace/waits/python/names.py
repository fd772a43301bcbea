"""Finds the objects near a thread's frames, and what the program calls them."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object

_LIBRARY = re.compile(
    r".*/(threading|queue|selectors|subprocess)"
    r"|/(futures|multiprocessing|dummy|asyncio|grpc|importlib)/\w+"
)
_MAX_FRAMES = 6
_MAX_NEARBY = 2000
_MAX_MEMBERS = 64


def is_library(frame: PythonFrame) -> bool:
    """Whether it is in one of the modules whose waits are decoded."""
    return _is_library(frame.code.module)


@lru_cache(maxsize=4096)
def _is_library(module: str) -> bool:
    return _LIBRARY.fullmatch(module) is not None


def name_of(resource: Object, frames: Sequence[PythonFrame]) -> str | None:
    """A global's name if it has one, since every thread knows it by that; else a local path."""
    address = resource.address
    own = [frame for frame in frames if not is_library(frame)][:_MAX_FRAMES]
    for frame in own[:2]:
        if name := _key_of(address, frame.globals.by_name()):
            return name
    for frame in own:
        variables = frame.locals()
        own_name = next((name for name, value in variables.items() if value == resource), None)
        for name, value in variables.items():
            if name == "self" or not own_name:
                shared = value.type.namespace.by_name() if value.type.is_python else {}
                if attribute := _key_of(address, value.attributes()) or _key_of(address, shared):
                    return f"{name}.{attribute}"
        if own_name:
            return own_name
    for frame in own[:1]:
        for name, value in _globals(frame):
            if attribute := _key_of(address, value.attributes()):
                return f"{name}.{attribute}"
    return None


def _key_of(address: int, values: dict[str, int]) -> str | None:
    if address not in values.values():
        return None
    return next(name for name, value in values.items() if value == address)


def _globals(frame: PythonFrame) -> Iterator[tuple[str, Object]]:
    """Those that the frame's code names."""
    values = frame.globals.by_name()
    for name in sorted(names_used(frame.heap, frame.code) & values.keys()):
        yield name, Object(frame.heap, values[name])


def nearby(frames: Sequence[PythonFrame], *type_names: str) -> Iterator[Object]:
    """Instances of these types within three steps of the frames' variables and globals."""
    level = [value for frame in frames[:32] for value in frame.locals().values()]
    for frame in frames[:32]:
        if not is_library(frame):
            level += [Object(frame.heap, each) for each in frame.globals.by_name().values()]
    seen: set[int] = set()
    for _ in range(4):
        following: list[Object] = []
        for found in level:
            if found.address in seen or len(seen) >= _MAX_NEARBY:
                continue
            seen.add(found.address)
            if found.is_a(*type_names):
                yield found
            elif (length := found.length()) is not None:
                if length <= _MAX_MEMBERS:
                    following += [*found.items(), *(value for _, value in found.entries())]
            elif found.type.is_python and not found.as_type():
                following += [Object(found.heap, each) for each in found.attributes().values()]
        level = following
