"""Which frames are the user's own code."""

import re
from functools import lru_cache

from msgspec.structs import replace

from futextrace.model.plumbing import is_installed, is_plumbing, is_service_library
from futextrace.model.state import Frame, Stack

_CONSOLE_SCRIPT = re.compile(r".*/bin/[^/.]+$")  # as pip writes for torchrun and pytest
_DISTINCT_STACKS = 4096


class UserCode:
    """By default, whatever is outside the standard library, packages and the system's files."""

    def __init__(self, binaries: tuple[str, ...], named: tuple[str, ...]) -> None:
        """`named` are the folders and packages that --code adds."""
        self._named = named
        self._paths = {path.rpartition("/")[2]: path for path in binaries}
        self.mark = lru_cache(maxsize=_DISTINCT_STACKS)(self._mark)

    def _mark(self, stack: Stack) -> Stack:
        own = set(filter(self._has, stack))
        # Libraries generate code, as for a Manager's proxies. So does `python -c`, with no file.
        users = {frame for frame in own if frame.file != "<string>"} or own
        return tuple(replace(frame, user=frame in users) for frame in stack)

    def _has(self, frame: Frame) -> bool:
        file, binary = frame.file or "", self._paths.get(frame.module or "", "")
        if self._is_named(file if frame.python else binary) and (
            frame.python or not is_plumbing(frame)
        ):
            return True
        if is_plumbing(frame) or is_installed(file):
            return False
        if frame.python:
            return not _CONSOLE_SCRIPT.match(file)
        return frame.module is not None and not (
            is_installed(binary) or is_service_library(frame.module)
        )

    def _is_named(self, path: str) -> bool:
        for each in self._named:
            place = each.rstrip("/") if each.startswith("/") else "/" + each.replace(".", "/")
            within = path.startswith if each.startswith("/") else path.__contains__
            if within(f"{place}/") or path.endswith((place, f"{place}.py")):
                return True
        return False


@lru_cache(maxsize=64)
def user_code(binaries: tuple[str, ...], named: tuple[str, ...]) -> UserCode:
    """Shared by processes that run the same program, so that they share their stacks too."""
    return UserCode(binaries, named)
