"""Finds the distribution's BCC from any virtual environment, and compiles with it.

BCC runs in a short-lived process: LLVM would otherwise keep 100 MB for the whole recording.
"""

import contextlib
import glob
import marshal
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from futextrace.model.errors import ProbesUnavailable
from futextrace.tracee.distribution import install_advice
from futextrace.tracee.workers import WORKER_PYTHON

_SYSTEM_FOLDERS = (
    "/usr/lib/python3/dist-packages",
    "/usr/lib*/python3*/site-packages",
    "/usr/local/lib*/python3*/*-packages",
)
_WORKER = Path(__file__).with_name("compiler_worker.py")


def find_bcc() -> Path:
    system = [folder for pattern in _SYSTEM_FOLDERS for folder in sorted(glob.glob(pattern))]
    # Never the current folder, which root may not trust. PyPI's unrelated "bcc" has no libbcc.py.
    for folder in [*system, *(path for path in sys.path if path not in ("", _current_folder()))]:
        if os.path.isfile(f"{folder}/bcc/libbcc.py"):
            return Path(folder, "bcc").absolute()
    raise ProbesUnavailable(
        "BCC is not installed.", f"{install_advice('BCC')}, or use the bundle, which needs none."
    )


def installed_at() -> float:
    """When BCC was last installed or upgraded, or 0 if it is missing."""
    try:
        return (find_bcc() / "libbcc.py").stat().st_ctime
    except (ProbesUnavailable, OSError):
        return 0


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def source_folder() -> Path:
    """Inside the package once it is installed, and beside src/ in a checkout."""
    package = Path(__file__).resolve().parents[2]
    installed = package / "probes"
    return installed if installed.is_dir() else package.parents[1] / "probes"


def compile_source(name: str, defines: Mapping[str, int]) -> dict[str, bytes]:
    """The instructions of each function in a file of probes/, with their slots unfilled."""
    folder = source_folder()
    flags = [f"-I{folder}", "-w", *(f"-D{macro}={value}" for macro, value in defines.items())]
    worker = subprocess.Popen(
        [*WORKER_PYTHON, "-S", _WORKER, find_bcc(), folder / name, *flags],
        env={**os.environ, "BCC_KERNEL_SOURCE": str(folder / "stand-ins")},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the recorder to handle
    )
    code, errors = _output_of(worker)
    if worker.returncode or not code:
        lines = errors.decode(errors="replace").splitlines() or ["it crashed"]
        reason = next((line for line in lines if "error: " in line), lines[-1])
        raise ProbesUnavailable(
            f"BCC cannot compile {name}: {reason}.",
            "Reinstall or upgrade it, and report this if that does not help.",
        )
    functions: dict[str, bytes] = marshal.loads(code)
    return functions


def _output_of(worker: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
    """Wakes often, since a reading thread that sleeps for long is taken to be stuck."""
    with worker:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return worker.communicate(timeout=0.2)
        finally:
            worker.kill()
