"""Installs futextrace as a user would, on the system's Python, where every user can run it."""

import json
import pwd
import shutil
import subprocess
import sys

from tests.support.cli import Report
from tests.support.jobs import CACHE, ROOT

SYSTEM_PYTHON = "/usr/bin/python3"
USER = pwd.getpwnam("nobody")
AS_USER = ("setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups")
CLEAN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
_OFFLINE = ("--quiet", "--no-index", "--find-links", CACHE / "wheels")
_SOURCES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "src", "probes")


def with_mounts(script):
    """The mounts are private to the command that follows."""
    return ("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh")


def run(*command, cwd=None):
    command = list(map(str, command))
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=CLEAN, timeout=240)


def demo_report(*command, cwd=None):
    result = run(*command, "demo", "--json", cwd=cwd)
    assert result.returncode == 0, result.stderr
    found = Report(json.loads(result.stdout))
    found.expect("deadlock", "recv_msg", "send_loop", "serve")
    return found, result.stderr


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


def install(requirement, venv, python=SYSTEM_PYTHON):
    """Returns the path of the command."""
    _run(python, "-m", "venv", "--without-pip", venv)
    _pip(venv / "bin" / "python", "install", "--no-compile", requirement)
    # Only what is used: an ordinary user cannot write the bytecode, and all of it takes long.
    _run(venv / "bin" / "python", "-m", "compileall", "-q", *venv.glob("lib/*/*/futextrace"))
    return venv / "bin" / "futextrace"
