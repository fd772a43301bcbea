"""Samples a process directly, with no analysis: for tests of what the decoders see."""

import time

from futextrace.model.events import BlindSpot, ProcessSample
from futextrace.record.sampler import Sampler
from tests.support.jobs import wait_until


def sample_events(*pids, **options):
    """Every event of one round over `pids`, and over no other process."""
    sampler = Sampler(**options)
    try:
        return sampler.round(time.monotonic(), pids, peers=False)
    finally:
        sampler.close()


def sample_once(pid, **options):
    """The ProcessSample of one round. Fails if the sampler had to swallow an exception."""
    events = sample_events(pid, **options)
    failures = [e.text for e in events if isinstance(e, BlindSpot) and ": could not read" in e.text]
    assert not failures, failures
    (sample,) = [event for event in events if isinstance(event, ProcessSample)]
    return sample


def sample_until(pid, condition, what="a sample that satisfies the condition"):
    """The first sample for which `condition(sample)` is true."""
    return wait_until(lambda: condition(sample := sample_once(pid)) and sample, what)
