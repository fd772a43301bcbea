"""The facts of a wait whose owner no longer exists."""

from futextrace.waits.sample import Sample

Facts = dict[str, int | str]


def is_forked(sample: Sample) -> bool:
    return sample.target.stat(sample.process.pid).forked


def lost_in_fork(threads: str) -> Facts:
    return {"gone": f"{threads} did not survive the fork", "forked": 1}


def ended_or_lost_in_fork(sample: Sample, ended: str, *, plural: bool = False) -> Facts:
    """For threads that are missing. Only in a forked child can a fork be the reason."""
    if not sample.once(is_forked):
        return {"gone": ended}
    return {"gone": f"{ended}, or {'were' if plural else 'was'} left behind by a fork", "forked": 1}
