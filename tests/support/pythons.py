"""The CPython interpreters to test on."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.jobs import CACHE, PROGRAMS

_PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
SCRIPTS = PROGRAMS / "python"

MAIN = ("3.8", "3.11", "3.14")
# Locks were reworked between 3.13.0 and 3.13.1.
OTHERS = ("3.9", "3.10", "3.12", "3.13.0", "3.13", "3.13t", "3.14t", "3.15")


def find_python(version):
    """ "3.11" is the system's where it can be, because distributions strip theirs."""
    places = [
        Path(f"/usr/bin/python{version}"),
        CACHE / "pythons" / version / "bin" / "python",
        *sorted(_PYENV.glob(f"{version}/bin/python")),
        *sorted(_PYENV.glob(f"{version}.*/bin/python")),
    ]
    if version == "{}.{}".format(*sys.version_info):
        places.append(Path(sys.executable))
    return next((place for place in places if place.exists()), None)


def python(version):
    return find_python(version) or pytest.skip(f"Python {version} is not installed")


def versions(*quick):
    """Parametrises `version` over every interpreter; those that are not named are slow tests."""
    marks = {True: (), False: pytest.mark.slow}
    every = [pytest.param(each, marks=marks[each in quick]) for each in (*MAIN, *OTHERS)]
    return pytest.mark.parametrize("version", every)


def start(jobs, version, script, *arguments, **options):
    """Start a script of tests/programs/python; with no version, on the tests' own interpreter."""
    interpreter = python(version) if version else sys.executable
    return jobs.start(interpreter, "-B", SCRIPTS / script, *arguments, **options)
