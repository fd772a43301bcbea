"""What the fuzzer has found, and a short seeded run of its mutations that needs no fuzzer."""

import gzip
import random
from pathlib import Path

import pytest

from tests.fuzz.mutation import mutate
from tests.fuzz.target import exercise, input_for
from tests.support.snapshots import mutex_deadlock_events

FOUND = sorted(Path(__file__).with_name("found").glob("*.gz"))


def test_the_harness_reaches_the_findings(tmp_path):
    snapshot = exercise(input_for(mutex_deadlock_events()), tmp_path / "job.ftx")
    assert snapshot.findings[0].kind == "deadlock"


@pytest.mark.parametrize("found", FOUND, ids=lambda path: path.stem)
def test_inputs_that_once_crashed(found, tmp_path):
    assert exercise(gzip.decompress(found.read_bytes()), tmp_path / "job.ftx").verdict


def test_seeded_mutations(tmp_path):
    choices, seed, verdicts = random.Random(1), input_for(mutex_deadlock_events()), set()
    for _ in range(40):
        data = seed
        for _ in range(10):
            data = mutate(data, choices, seed)
            verdicts.add(exercise(data, tmp_path / "job.ftx").verdict)
    assert len(verdicts) > 1
