"""Requests that a server is meant to leave unanswered until there is work.

Checked against redis-py 8.2. A call that another version has moved stays an ordinary read.
"""

from futextrace.model.state import Wait
from futextrace.waits.python.waiter import Waiter

_POPS = ("blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop")
_CALLS = (
    ("commands/core", *_POPS, "xread", "xreadgroup"),
    ("redis/client", "listen", "get_message"),
)


def decode(waiter: Waiter) -> Wait | None:
    below = waiter.os_thread.wait
    if below is None or not below.files or below.nature != "signal":
        return None
    frame = next(filter(None, (waiter.thread.find(*call) for call in _CALLS)), None)
    if frame is None:
        return None
    return waiter.refine(nature="work", label=f"work from Redis, in {frame.code.function}")
