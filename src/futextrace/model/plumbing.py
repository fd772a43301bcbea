"""Tells the frames of a language's runtime from those that a job's author would recognise."""

import re
import sys
from functools import lru_cache

from futextrace.model.state import SIGNAL_FRAME, Frame, Stack

_RUNTIME_MODULE = re.compile(
    r"(libc|libm|libdl|librt|libpthread|libstdc\+\+|libc\+\+|libgcc_s|libffi|libgfortran|ld)[-.]"
    r"|(lib)?python\d|\[vdso\]|linux-vdso"
)
_RUNTIME_FUNCTION = re.compile(
    r"<?rayon(_core)?::|"
    r"(\w+ )?(std|__gnu_cxx|core|alloc)::|__gthread|_start$|__libc_|__Pyx_|__pyx_pw_|pybind11::"
    r"|<&?(mut |dyn )?(std|core|alloc)::|__rust|__cxa_|_gfortran_|execute_native_thread_routine$"
)
# Headers and generic code, which are compiled into the program itself.
_RUNTIME_SOURCE = re.compile(r"/include/(c\+\+|([\w-]+-linux-\w+/)?bits)/|^/rustc/|^/rust/deps/")
_STANDARD_LIBRARY = re.compile(r"<frozen |.*/lib(64)?/python\d\.\d+t?/(?!(site|dist)-packages/)")
_CALLED_LIBRARY = re.compile(r"lib(?:mpi|cuda|nccl)|MPI\.")
_FRAMEWORK = re.compile(r"^lib(?:torch|c10)|-packages/(?:torch|mpi4py)/")
_INSTALLED = re.compile(
    r"/(usr/(local/)?)?lib(32|64|exec)?/|/(usr/)?s?bin/|/usr/include/|/rustc/"
    r"|.*(-packages|/lib/python\d[^/]*|/\.cargo/registry)/"
)
_HELPERS = ("/multiprocessing/resource_tracker.py", "/multiprocessing/forkserver.py")
# Their own threads compute or keep connections alive, and never call the job's Python code.
_SERVICE_LIBRARY = re.compile(
    r"cygrpc|lib(grpc|zmq|(scipy_)?openblas|mkl|gomp|i?omp|tbb|jemalloc|arrow|torch|c10|gloo"
    r"|cuda|nccl|mpi|open-(pal|rte)|pmix|event|uc[pst])"
)


@lru_cache(maxsize=1 << 14)
def is_plumbing(frame: Frame) -> bool:
    """Whether the frame belongs to the language's runtime or standard library."""
    if frame.python:
        return bool(_STANDARD_LIBRARY.match(frame.file or ""))
    module = frame.module or ""
    return bool(
        frame.libc
        or is_runtime_module(module)
        or (frame.file and _RUNTIME_SOURCE.search(frame.file))
        or _RUNTIME_FUNCTION.match(frame.function)
        or (".cpython-" in module and module.partition(".")[0] in sys.stdlib_module_names)
    )


def is_runtime_module(module: str) -> bool:
    return bool(_RUNTIME_MODULE.match(module))


def own_part(stack: Stack) -> Stack:
    """The stack less what started a multiprocessing child: its parent's frames, or a `-c` line."""
    for depth, frame in enumerate(stack):
        in_process_py = (frame.file or "").endswith("/multiprocessing/process.py")
        if in_process_py and frame.function.endswith("_bootstrap"):
            return stack[:depth]
        if frame.function == "main" and (frame.file or "").endswith(_HELPERS):
            return stack[: depth + 1]
    return stack


def is_runtime(frame: Frame) -> bool:
    """Whether the frame is in a language runtime or has no name, so says little to its user."""
    return is_plumbing(frame) or frame.function.startswith(("0x", SIGNAL_FRAME))


def is_installed(path: str) -> bool:
    """Whether the file is the system's, the standard library's or an installed package's."""
    return bool(_INSTALLED.match(path))


def is_service_library(module: str) -> bool:
    return bool(_SERVICE_LIBRARY.match(module))


def call_site(stack: Stack) -> Frame | None:
    """The user's line, or else the first above the runtime and MPI, CUDA or PyTorch."""
    stack = own_part(stack)
    if users := next((frame for frame in stack if frame.user and not is_runtime(frame)), None):
        return users
    called = (i + 1 for i, frame in enumerate(stack) if _CALLED_LIBRARY.match(frame.module or ""))
    for frame in stack[max(called, default=0) :]:
        if not _FRAMEWORK.search(frame.module or frame.file or "") and not is_runtime(frame):
            return frame
    return None


def own_frame(stack: Stack) -> Frame | None:
    """The job's own line, or failing that the innermost one that has a meaningful name."""
    named = (frame for frame in own_part(stack) if frame.python or not is_runtime(frame))
    return call_site(stack) or next(named, None)
