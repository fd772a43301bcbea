"""The tables that describe each CPython, against its own headers and modules."""

import pytest

from futextrace.tracee.cpython.layouts import LAYOUTS
from futextrace.tracee.cpython.releases import release
from tests.support.cpython_tables import TABLES, offsets_in_headers, table_of
from tests.support.pythons import MAIN, OTHERS, python, versions


@versions(*MAIN, *OTHERS)
def test_the_tables_match_the_interpreter(version):
    minor = int(version.rstrip("t").split(".")[1])
    actual = offsets_in_headers(python(version))
    if actual is None:
        pytest.skip(f"the headers of Python {version} are not installed")
    assert (TABLES / f"3.{minor}.json").read_text() == table_of(python(version), actual)

    layout = LAYOUTS[minor, version.endswith("t")]
    from_process = release(minor).debug
    fixed = [name for name in actual if name not in from_process and not name.startswith("debug.")]
    assert {name: getattr(layout, name) for name in fixed} == {name: actual[name] for name in fixed}
