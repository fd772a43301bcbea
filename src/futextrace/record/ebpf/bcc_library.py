"""Finds the distribution's BCC from any virtual environment, and compiles with it."""

import atexit
import contextlib
import ctypes
import glob
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from futextrace.model.errors import ProbesUnavailable

_INSTALL = "Install it: `sudo apt install python3-bpfcc`, or `sudo dnf install python3-bcc`."
_SYSTEM_FOLDERS = (
    "/usr/lib/python3/dist-packages",
    "/usr/lib*/python3*/site-packages",
    "/usr/local/lib*/python3*/*-packages",
)


def find_package() -> Path:
    system = [folder for pattern in _SYSTEM_FOLDERS for folder in sorted(glob.glob(pattern))]
    # Never the current folder, which root may not trust. PyPI's unrelated "bcc" has no libbcc.py.
    for folder in [*system, *(path for path in sys.path if path not in ("", os.getcwd()))]:
        if os.path.isfile(f"{folder}/bcc/libbcc.py"):
            return Path(folder, "bcc")
    raise ProbesUnavailable("BCC is not installed.", _INSTALL)


@cache
def load() -> Any:
    """Import that one package: its neighbours must not shadow the virtual environment's."""
    spec = importlib.util.spec_from_file_location("bcc", find_package() / "__init__.py")
    assert spec and spec.loader
    module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, OSError, AttributeError) as error:
        del sys.modules["bcc"]
        raise ProbesUnavailable(f"BCC does not load: {error}.", _INSTALL) from error
    return module


def source_folder() -> Path:
    package = Path(__file__).resolve().parents[2]
    installed = package / "probes"
    return installed if installed.is_dir() else package.parents[1] / "probes"


def compile_source(name: str, defines: Mapping[str, int]) -> dict[str, bytes]:
    """The instructions of each function in a file of probes/."""
    bcc = load()
    folder = source_folder()
    flags = [f"-I{folder}", "-w", *(f"-D{macro}={value}" for macro, value in defines.items())]
    try:
        with _environment("BCC_KERNEL_SOURCE", str(folder / "stand-ins")):
            compiled = bcc.BPF(text=(folder / name).read_bytes(), cflags=flags, allow_rlimit=False)
    except Exception as error:  # BCC raises nothing more specific
        raise ProbesUnavailable(
            f"BCC {bcc.__version__} cannot compile {name}: {error}.", "Please report this."
        ) from error
    library, module = bcc.libbcc.lib, compiled.module
    names = [library.bpf_function_name(module, n) for n in range(library.bpf_num_functions(module))]
    functions = {
        function.decode(): ctypes.string_at(
            library.bpf_function_start(module, function),
            library.bpf_function_size(module, function),
        )
        for function in names
    }
    atexit.unregister(compiled.cleanup)
    compiled.cleanup()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)  # the compiler's heap
    return functions


@contextlib.contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    """Set a variable for a while: a command that futextrace starts must not inherit it."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
