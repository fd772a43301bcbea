"""What to call a process. Its arguments may hold secrets, so only a script's name is used."""

import os
import re

from futextrace.tracee import procfs
from futextrace.tracee.workers import WORKER_MARK

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]{0,2}")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|(perl|ruby|node|nodejs|julia|lua|php)[\d.]*")
# Short options can be run together. The first that takes a value takes the rest, or the next word.
_PYTHON_OPTION = re.compile(r"-[^-cmWXQ]*([cmWXQ])(.*)", re.DOTALL)


def executable_of(pid: int, tid: int | None = None) -> str | None:
    try:
        path = os.readlink(os.fsencode(f"/proc/{pid}/task/{tid or pid}/exe"))
    except OSError:
        return None
    return path.decode(errors="replace").removesuffix(" (deleted)")


def arguments_of(pid: int, tid: int | None = None) -> list[str]:
    try:
        with open(f"/proc/{pid}/task/{tid or pid}/cmdline", "rb") as file:
            return file.read(8192).decode(errors="replace").rstrip("\0").split("\0")
    except OSError:
        return [""]


def script_of(arguments: list[str]) -> str | None:
    """The script, module or archive that an interpreter's command line runs."""
    program, rest = os.path.basename(arguments[0]), arguments[1:]
    if _PYTHON.fullmatch(program):
        return _python_script(rest)
    if program == "java" and "-jar" in rest[:-1]:
        return rest[rest.index("-jar") + 1]
    if _INTERPRETER.fullmatch(program) and rest and not rest[0].startswith("-"):
        # A user's own program may be called "node", and take a number or a word.
        return rest[0] if program.endswith("sh") or {".", "/"} & set(rest[0]) else None
    return None


def _python_script(arguments: list[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if option := _PYTHON_OPTION.fullmatch(word):
            value = option[2] or next(words, None)
            if option[1] in "cm":
                return value if option[1] == "m" else None
        elif word == "--check-hash-based-pycs":
            next(words, None)
        elif word in ("-", "--"):
            script = next(words, None) if word == "--" else None
            return None if script == "-" else script
        elif not word.startswith("-"):
            return word
    return None


def display_name(pid: int, tid: int, kernel_name: str) -> str:
    return name_from(arguments_of(pid, tid), executable_of(pid, tid), kernel_name)


def name_from(arguments: list[str], executable: str | None, kernel_name: str) -> str:
    script = script_of(arguments)
    if script:
        return os.path.basename(script.rstrip("/"))[:100] or kernel_name
    program = os.path.basename(executable or "")
    # The kernel cuts names at 15 bytes.
    return program if len(kernel_name) >= 15 and program.startswith(kernel_name) else kernel_name


def names_of(pid: int) -> set[str]:
    """Every name by which a user may ask for the process."""
    arguments = arguments_of(pid)
    paths = {path for path in (arguments[0], executable_of(pid), script_of(arguments)) if path}
    names = paths | {os.path.basename(path) for path in paths}
    try:
        for tid in procfs.list_tids(pid):
            names.add(procfs.read_text(f"/proc/{pid}/task/{tid}/comm").rstrip("\n"))
    except OSError:
        pass
    return names - {""}


def is_futextrace(pid: int) -> bool:
    arguments = arguments_of(pid)
    is_worker = arguments[1:2] == [WORKER_MARK]
    return is_worker or os.path.basename(script_of(arguments) or "") == "futextrace"


def environment_of(pid: int) -> list[bytes]:
    """The entries that the process was started with; none if they may not be read."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return file.read(1 << 22).split(b"\0")[:-1]
    except OSError:
        return []
