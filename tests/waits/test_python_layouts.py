"""The tables that describe each CPython, against its own headers and modules."""

import subprocess
from pathlib import Path

import pytest

from futextrace.tracee.cpython.layouts import LAYOUTS
from futextrace.tracee.cpython.opcodes import CACHE_ENTRIES, ROLES
from tests.support.jobs import build
from tests.support.pythons import MAIN, OTHERS, SCRIPTS, python, versions


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def minor_of(version):
    return int(version.rstrip("t").split(".")[1])


@versions(*MAIN, *OTHERS)
def test_the_layout_matches_the_headers(version):
    ask = "import sysconfig; print(sysconfig.get_paths()['include'])"
    include = Path(output(python(version), "-c", ask).strip())
    if not (include / "Python.h").exists():
        pytest.skip(f"the headers of Python {version} are not installed")
    folders = (include, include / "internal", include / "internal" / "mimalloc")
    probe = build("python/layout.c", "-w", *(f"-I{folder}" for folder in folders))
    actual = {name: int(value) for name, value in map(str.split, output(probe).splitlines())}
    layout = LAYOUTS[minor_of(version), version.endswith("t")]
    ours = {f"debug.{name}": place for name, place in layout.debug.items()}
    compared = actual.keys() - layout.debug.keys()  # those are read from the process itself
    ours |= {name: getattr(layout, name) for name in compared if not name.startswith("debug.")}
    assert ours == {name: actual[name] for name in compared}


@versions(*MAIN, *OTHERS)
def test_the_opcodes_match_the_interpreter(version):
    roles, caches = output(python(version), SCRIPTS / "opcodes.py").splitlines()
    assert (ROLES[minor_of(version)], CACHE_ENTRIES.get(minor_of(version), "")) == (roles, caches)
