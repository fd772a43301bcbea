"""Asking how much a pipe holds must not keep the job's other pipes open."""

import os
import select
import sys

import pytest

from futextrace.tracee import pipes
from futextrace.tracee.descriptors import read_files
from tests.support.jobs import children_running, wait_until
from tests.tracee.reading import opened

# The splice keeps the first pipe's lock for as long as the socket is silent.
SPLICING = """
import os, socket, sys, threading
locked = os.pipe()[1]
later = os.dup2(int(sys.argv[1]), 900)
os.close(int(sys.argv[1]))
silent, other = socket.socketpair()
threading.Thread(target=os.splice, args=(silent.fileno(), locked, 1)).start()
input("ready\\n")
os.close(later)
input("closed\\n")
"""


@pytest.fixture
def pipe():
    ends = os.pipe()
    os.write(ends[1], b"abc")
    yield ends[0]
    for end in ends:
        os.close(end)


def test_a_worker_behind_a_splice_keeps_no_other_pipe_open(jobs, pipe):
    reading, writing = os.pipe()
    job = jobs.start(sys.executable, "-c", SPLICING, writing, pass_fds=[writing])
    os.close(writing)
    process = opened(job.pid)
    wait_until(lambda: read_files(process)[900].queued is None, "the worker to block")
    job.tell()
    job.wait_for("closed")
    assert select.select([reading], [], [], 60)[0] and os.read(reading, 1) == b""
    os.close(reading)
    job.process.kill()
    wait_until(lambda: pipes.queued_bytes(pipe) == 3, "the worker to come back")


def test_a_dead_worker_is_replaced(pipe):
    wait_until(lambda: pipes.queued_bytes(pipe) == 3, "an answer")
    (worker,) = children_running("FIONREAD")
    worker.kill()
    wait_until(lambda: pipes.queued_bytes(pipe) == 3, "another worker to answer")
