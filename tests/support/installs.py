"""Installs futextrace as a user would, on the system's Python, where every user can run it."""

import shutil
import subprocess
import sys

from tests.support.jobs import CACHE, ROOT

SYSTEM_PYTHON = "/usr/bin/python3"
_OFFLINE = ("--quiet", "--no-index", "--find-links", CACHE / "wheels")
_SOURCES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "src", "probes")


def _run(*command, **options):
    subprocess.run(command, check=True, timeout=280, **options)


def _pip(python, command, *arguments):
    _run(
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "--python",
        python,
        command,
        *_OFFLINE,
        *arguments,
    )


def committed_copy(folder):
    """A repository of the working tree's sources, so that uncommitted changes are tested."""
    folder.mkdir()
    for name in _SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Sources"]):
        _run("git", *command, cwd=folder)
    return folder


def build_wheel(sources, folder):
    _pip(SYSTEM_PYTHON, "wheel", "--no-deps", "--wheel-dir", folder, sources)
    (wheel,) = folder.glob("futextrace-*.whl")
    return wheel


def install(requirement, venv):
    """Returns the path of the command."""
    _run(SYSTEM_PYTHON, "-m", "venv", "--without-pip", venv)
    _pip(venv / "bin" / "python", "install", "--no-compile", requirement)
    # Only what is used: an ordinary user cannot write the bytecode, and all of it takes long.
    _run(venv / "bin" / "python", "-m", "compileall", "-q", *venv.glob("lib/*/*/futextrace"))
    return venv / "bin" / "futextrace"
