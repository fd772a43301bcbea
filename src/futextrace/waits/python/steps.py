"""Tells a loop that works between its sleeps from one that only sleeps again.

Neither need use measurable CPU time or do any I/O, but work moves the loop's variables. Only the
number of times that they were found changed is stored: even a checksum could give a value away.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.process import Process
from futextrace.waits.python.names import is_library
from futextrace.waits.python.waiter import Waiter

_FRAMES = 4
_NESTED_LOOPS = 4


@dataclass
class _Seen:
    process: Process
    threads: dict[int, tuple[int, int]] = field(default_factory=dict)  # tid -> hash, steps


def count(waiter: Waiter, *, on_timer: bool) -> int | None:
    """`ThreadSample.steps`. Variables are compared only from one timed wait to another."""
    process, tid = waiter.sample.process, waiter.os_thread.tid
    seen = process.part(_Seen)
    known = seen.threads.get(tid)
    if on_timer:
        frames = [frame for frame in waiter.thread.frames if not is_library(frame)][:_FRAMES]
        state = hash(tuple(each for frame in frames for each in _positions(frame)))
        if known is None and len(seen.threads) >= len(process.outer_tids):
            alive = set(process.outer_tids.values())
            seen.threads = {other: each for other, each in seen.threads.items() if other in alive}
        known = seen.threads[tid] = state, known[1] + (known[0] != state) if known else 0
    return known[1] if known else None


def _positions(frame: PythonFrame) -> Iterator[Hashable]:
    """Integers, lengths and iterators. Floats are left out, since a poller keeps times in them."""
    variables, names = frame.locals(), names_used(frame.heap, frame.code)
    values = list(variables.values())
    own = variables["self"].attributes() if "self" in variables else {}
    for namespace in (frame.globals.by_name(), own):
        values += (Object(frame.heap, namespace[name]) for name in names if name in namespace)
    for value in values:
        yield value.as_int(), value.length()
    for slot in frame.value_stack(_NESTED_LOOPS):
        # A sequence's iterator starts with its index. A dict's or a set's has it third.
        if slot.type.name.endswith("iterator"):
            yield slot.word(2 if slot.type.name.startswith(("dict", "set")) else 0)
