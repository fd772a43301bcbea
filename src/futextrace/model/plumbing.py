"""Tells the frames of a language's runtime from those that a job's author would recognise."""

import re
import sys

from futextrace.model.state import Frame, Stack

_RUNTIME_MODULE = re.compile(
    r"(libc|libm|libdl|librt|libpthread|libstdc\+\+|libc\+\+|libgcc_s|libffi|ld)[-.]"
    r"|(lib)?python\d|\[vdso\]|linux-vdso"
)
_RUNTIME_FUNCTION = re.compile(
    r"(\w+ )?(std|__gnu_cxx|core|alloc)::|__gthread|_start$|__libc_|__Pyx_|__pyx_pw_|pybind11::"
)
_STANDARD_LIBRARY = re.compile(r"<frozen |.*/lib(64)?/python\d\.\d+t?/(?!(site|dist)-packages/)")


def is_plumbing(frame: Frame) -> bool:
    """Whether the frame belongs to the language's runtime or standard library."""
    if frame.python:
        return bool(_STANDARD_LIBRARY.match(frame.file or ""))
    module = frame.module or ""
    return bool(
        _RUNTIME_MODULE.match(module)
        or _RUNTIME_FUNCTION.match(frame.function)
        or (".cpython-" in module and module.partition(".")[0] in sys.stdlib_module_names)
    )


def own_part(stack: Stack) -> Stack:
    """The stack less what a forked multiprocessing child has inherited: its parent's frames."""
    for depth, frame in enumerate(stack):
        in_process_py = (frame.file or "").endswith("/multiprocessing/process.py")
        if in_process_py and frame.function.endswith("_bootstrap"):
            return stack[:depth]
    return stack
