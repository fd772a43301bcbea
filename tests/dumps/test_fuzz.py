"""Damaged files give a diagnosis or a message, never another exception. FUZZ_RUNS sets how many."""

import contextlib
import copy
import json
import os
import re
from random import Random

import pytest

from benchmarks.workloads import flight_dumps
from futextrace.api import TraceError, open_job, render_json, render_text
from futextrace.record.dumps import flight_file, flight_job
from futextrace.record.dumps.recording import Unreadable
from tests.dumps import test_logs as logs
from tests.dumps import test_ras as ras

RUNS = int(os.environ.get("FUZZ_RUNS", 60))
VALUES = (0, 1, 2, -1, -2, 300, 1 << 63, 1.5, None, True, "", "x", "²", "[]", "[7]", [], {}, [[]])
NUMBERS = ("0", "1", "2", "3", "-1", "41", "999", "9999999", "9" * 20, "")


def judge(folder):
    with contextlib.suppress(TraceError):
        snapshot = open_job(folder).diagnose()
        assert render_text(snapshot) and json.loads(render_json(snapshot))


def mutated(value, random):
    """With a few of its parts removed or replaced."""
    value = copy.deepcopy(value)
    for _ in range(random.randint(1, 3)):
        parent = value
        while parent:
            key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if isinstance(parent[key], dict | list) and random.random() < 0.9:
                parent = parent[key]
                continue
            if random.random() < 0.2:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(random.choice(VALUES))
            break
    return value


def mangled(text, random):
    lines = text.splitlines()
    for _ in range(random.randint(1, 6)):
        at = random.randrange(len(lines))
        line, action = lines[at], random.random()
        numbers = list(re.finditer(r"\d+", line))
        if action < 0.6 and numbers:
            start, end = random.choice(numbers).span()
            lines[at] = line[:start] + random.choice(NUMBERS) + line[end:]
        elif action < 0.8:
            lines[at] = random.choice(lines)
        else:
            cut = random.randint(0, len(line))
            lines[at] = random.choice((line[:cut], line[cut:]))
    return "\n".join(lines)


def test_dumps(tmp_path, monkeypatch):
    def in_this_process(paths):
        for path in paths:
            try:
                with open(path, "rb") as file:
                    yield flight_file.decode(file.read())
            except Unreadable as reason:
                yield str(reason)

    monkeypatch.setattr(flight_job, "read_all", in_this_process)
    groups = flight_dumps.grid(2, 2, 1)
    steps = {rank: flight_dumps.training_step(groups, rank) for rank in range(4)}
    programs = {rank: step * (1 if rank == 3 else 2) for rank, step in steps.items()}
    done = flight_dumps.run(groups, programs)
    for seed in range(RUNS):
        random = Random(seed)
        for rank, calls in programs.items():
            dump = flight_dumps.dump(groups, rank, calls, done[rank], only_active=seed % 2)
            dump = mutated(dump, random) if random.random() < 0.7 else dump
            (tmp_path / f"trace_{rank}").write_bytes(flight_dumps.as_pickle(dump))
        judge(tmp_path)


TEXTS = {
    "log": "\n".join(logs.late() + logs.timeout(5, "PG 2", 1, name="_ALLGATHER_BASE")),
    "old log": "\n".join(logs.old(0) + logs.old(2) + logs.old(0, 900)),
    "ras text": ras.as_text(ras.ONE_BEHIND),
    "ras json": ras.as_json(
        ras.communicator("0xa", [0, 1, 2], missing=[1], unresponsive=True),
        ras.communicator("0xb", [0, 2], {2: {"AllReduce": 3}}),
    ),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_texts(tmp_path, kind):
    for seed in range(RUNS):
        random, text = Random(seed), TEXTS[kind]
        is_valid = kind == "ras json" and seed % 2
        text = json.dumps(mutated(json.loads(text), random)) if is_valid else mangled(text, random)
        (tmp_path / "file").write_text(text)
        judge(tmp_path)
