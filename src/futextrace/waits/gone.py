"""The facts of a wait whose owner no longer exists."""

from futextrace.waits.subject import Scene

Facts = dict[str, int | str]


def is_forked(scene: Scene) -> bool:
    return scene.target.stat(scene.process.pid).forked


def lost_in_fork(threads: str) -> Facts:
    return {"gone": f"{threads} did not survive the fork", "forked": 1}


def ended_or_lost_in_fork(scene: Scene, ended: str, *, plural: bool = False) -> Facts:
    """For threads that are missing. Only in a forked child can a fork be the reason."""
    if not scene.once(is_forked):
        return {"gone": ended}
    return {"gone": f"{ended}, or {'were' if plural else 'was'} left behind by a fork", "forked": 1}
