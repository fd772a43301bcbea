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


def _samples(pid, **options):
    """Fails if the sampler had to swallow an exception."""
    events = sample_events(pid, **options)
    failures = [e.text for e in events if isinstance(e, BlindSpot) and ": could not read" in e.text]
    assert not failures, failures
    return [event for event in events if isinstance(event, ProcessSample)]


def sample_once(pid, **options):
    """The ProcessSample of one round."""
    (sample,) = _samples(pid, **options)
    return sample


def sample_until(pid, condition, what="a sample that satisfies the condition"):
    """The first sample for which `condition(sample)` is true. A round during exec gives none."""
    return wait_until(lambda: next(filter(condition, _samples(pid)), None), what)
