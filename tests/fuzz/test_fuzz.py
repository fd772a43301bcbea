"""A short seeded run of the fuzzer's mutations, which needs no fuzzer."""

import random

from tests.fuzz.mutation import mutate
from tests.fuzz.target import exercise, input_for
from tests.support.snapshots import mutex_deadlock_events


def test_the_harness_reaches_the_findings(tmp_path):
    snapshot = exercise(input_for(mutex_deadlock_events()), tmp_path / "job.ftx")
    assert snapshot.findings[0].kind == "deadlock"


def test_seeded_mutations(tmp_path):
    choices, seed, verdicts = random.Random(1), input_for(mutex_deadlock_events()), set()
    for _ in range(40):
        data = seed
        for _ in range(10):
            data = mutate(data, choices, seed)
            verdicts.add(exercise(data, tmp_path / "job.ftx").verdict)
    assert len(verdicts) > 1
