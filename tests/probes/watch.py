"""Runs a program of tests/programs/probes under the probes, and keeps what they report."""

import time

from futextrace.model.events import Activity, Exited
from tests.support.jobs import build, wait_until


def numbers(text):
    return [int(word) for word in text.split()]


def lines(job, word):
    return [
        numbers(line[len(word) :]) for line in job.output().split("\n") if line.startswith(word)
    ]


class Watch:
    def __init__(self, probes, jobs):
        self.probes = probes
        self.jobs = jobs
        self.events = []
        self.collect()
        self.events.clear()

    def start(self, source, *arguments, go=True):
        job = self.jobs.start(build(f"probes/{source}"), *arguments)
        self.probes.follow(job.pid)
        if go:
            job.tell()
        return job

    def collect(self):
        self.events += self.probes.drain() + self.probes.totals(time.monotonic())

    def until(self, condition, what):
        return wait_until(lambda: self.collect() or condition(), what)

    def until_exit(self, job):
        assert job.process.wait() == 0, job.output()
        self.until(lambda: self.all(Exited, pid=job.pid, tid=None), "the exit")
        self.collect()

    def all(self, kind, **fields):
        return [
            event
            for event in self.events
            if type(event) is kind and all(getattr(event, f) == v for f, v in fields.items())
        ]

    def newest(self, kind, *key, **fields):
        """The totals of one kind, by the fields that identify them."""
        return {tuple(getattr(e, name) for name in key): e for e in self.all(kind, **fields)}

    def activity(self, tid):
        return self.all(Activity, tid=tid)[-1]
