"""A small C++ job that idles, contends or deadlocks, for tests of the commands."""

from tests.support.jobs import build
from tests.support.sampling import sample_until


def bank_program():
    return build("cli/bank.cpp", "-std=c++20")


def await_deadlock(pid):
    def both_wait(sample):
        return sum(bool(t.wait and t.wait.kind == "mutex") for t in sample.threads) == 2

    sample_until(pid, both_wait, "the deadlock")


def deadlocked_bank(jobs, program=None):
    job = jobs.start(program or bank_program(), "deadlock")
    job.tell()
    await_deadlock(job.pid)
    return job
