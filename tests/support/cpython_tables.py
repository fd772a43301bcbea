"""`python -m tests.support.cpython_tables` writes tracee/cpython/tables/ from the interpreters."""

import json
import subprocess
from pathlib import Path

from tests.support.jobs import ROOT, build
from tests.support.pythons import MAIN, OTHERS, SCRIPTS, find_python

TABLES = ROOT / "src" / "futextrace" / "tracee" / "cpython" / "tables"


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def offsets_in_headers(interpreter):
    """None if its headers are not installed."""
    ask = "import sysconfig; print(sysconfig.get_paths()['include'])"
    include = Path(_output(interpreter, "-c", ask).strip())
    if not (include / "Python.h").exists():
        return None
    folders = (include, include / "internal", include / "internal" / "mimalloc")
    probe = build("python/layout.c", "-w", *(f"-I{folder}" for folder in folders))
    return {name: int(value) for name, value in map(str.split, _output(probe).splitlines())}


def table_of(interpreter, offsets):
    """As it is stored, with one entry on each line."""
    places = {name[6:]: place for name, place in offsets.items() if name.startswith("debug.")}
    parts = {"debug": places, "opcodes": json.loads(_output(interpreter, SCRIPTS / "opcodes.py"))}

    def entries(part):
        return ",".join(f'\n  "{key}": {json.dumps(value)}' for key, value in part.items())

    return (
        "{" + ", ".join(f'"{name}": {{{entries(part)}\n}}' for name, part in parts.items()) + "}\n"
    )


def main():
    for version in (*MAIN, *OTHERS):
        if version.count(".") == 1 and not version.endswith("t"):  # the others share its table
            interpreter = find_python(version)
            offsets = interpreter and offsets_in_headers(interpreter)
            if not offsets:
                raise SystemExit(f"Python {version} or its headers are not installed")
            (TABLES / f"{version}.json").write_text(table_of(interpreter, offsets))


if __name__ == "__main__":
    main()
