"""Tasks are read from private structs that differ in every version. The corpus judges the rest."""

import pytest

from tests.corpus.table.tasks import HANGS
from tests.corpus.take import LiveTake
from tests.support.pythons import MAIN, start, versions


@versions(*MAIN)
@pytest.mark.parametrize("name", ["lock_order", "lock_by_hand", "consumer_died"])
def test_every_version(jobs, version, name):
    LiveTake(jobs, HANGS[name]).look(start(jobs, version, "tasks.py", name), seconds=1.5)
