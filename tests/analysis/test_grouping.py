"""Grouping equal ranks changes no report."""

import pytest
from msgspec.structs import replace

from benchmarks import many_ranks
from futextrace import diagnosis
from futextrace.api import open_job
from futextrace.model.events import ProcessSample
from futextrace.model.state import FileWait, Frame, Owner, Wait
from futextrace.render.json import render_json
from futextrace.render.text import render_text
from futextrace.trace.memory import MemoryWriter
from tests.corpus.table import SCENARIOS

RANKS, PER_HOST = 16, 4
KINDS = 3  # of waiting ranks, by the order of their pools
REAL = (
    "mpi-conditional_allreduce",
    "mpi-crossed_communicators",
    "mpi-ring",
    "mpi-ok-ping_pong",
    "torch-both_receive",
    "case-c-mpich-both-receive-first",
)


@pytest.fixture(autouse=True)
def small_jobs_too(monkeypatch):
    monkeypatch.setattr(diagnosis, "_GROUPED_FROM", 1)


def generated(change=lambda rank, thread: thread):
    recordings = []
    for first in range(0, RANKS, PER_HOST):
        writer = MemoryWriter()
        for events in many_ranks.events_of(first, RANKS, PER_HOST):
            for rank, event in enumerate(events, first):
                if isinstance(event, ProcessSample):
                    event = replace(event, threads=tuple(change(rank, t) for t in event.threads))
                writer.write([event])
        recordings.append(writer.recording())
    return recordings


def threads_saved(recordings):
    """Fails unless the reports are equal."""
    whole, brief = (diagnosis.final_snapshot(recordings, brief=each) for each in (False, True))
    assert render_text(brief) == render_text(whole)
    assert render_json(brief) == render_json(whole)
    return len(whole.threads) - len(brief.threads)


def test_only_the_first_of_each_kind_keeps_its_pools():
    assert threads_saved(generated()) == (RANKS - 1 - KINDS) * (many_ranks.THREADS - 1)


def test_a_side_thread_that_is_stuck_on_one_rank_is_still_reported():
    def change(rank, thread):
        if rank != 9 or thread.tid % 100 != 5:
            return thread
        wait = Wait("mutex", "lock", "mem:1100:log", "mutex log", (Owner(1100, 1106),))
        return replace(thread, stack=(Frame("flush", None, "/job/log.py", 3, True),), wait=wait)

    recordings = generated(change)
    assert threads_saved(recordings) == (RANKS - 2 - KINDS) * (many_ranks.THREADS - 1)
    assert "node2/1100/1105" in diagnosis.final_snapshot(recordings, brief=True).findings[0].victims


def test_a_wait_for_any_thread_of_a_grouped_rank_undoes_the_grouping():
    def change(rank, thread):
        if rank != many_ranks.ODD_RANK or thread.tid != 1300:
            return thread
        files = (FileWait(5, "write"),)
        return replace(thread, wait=Wait("socket-write", "result", "s", "a socket", files=files))

    assert threads_saved(generated(change)) == 0


@pytest.mark.parametrize("name", REAL)
def test_real_ranks(name):
    assert threads_saved(open_job(*SCENARIOS[name].traces).recordings)
