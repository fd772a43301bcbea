"""Threads that burn CPU with no sign of progress, and where they burn it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.wording import is_runtime, place, several
from futextrace.model.snapshot import HotFunction
from futextrace.model.state import Frame, Stack

_SHOWN = 5
_PROFILE_AGE = 60.0
_ADVICE = (
    "It is not blocked. If this should be quick, look for a loop that never ends, a spin-wait "
    "whose flag is never set, or work that grows with the input; `perf record -g` shows more."
)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    busy = [t for t in graph.job.threads if t.motion == "busy" and t not in graph.explained]
    by_hottest: dict[str | None, list[Thread]] = defaultdict(list)
    for thread in busy:
        hot = hot_functions([thread])
        by_hottest[hot[0].function if hot else None].append(thread)
    for threads in sorted(by_hottest.values(), key=len, reverse=True):
        hot = hot_functions(threads)
        summary = f"{several(threads)} {'is' if len(threads) == 1 else 'are'} busy, not blocked"
        if hot:
            top = Frame(hot[0].function, hot[0].module, hot[0].file, hot[0].line)
            summary += (
                f": {hot[0].share:.0%} of {len(_stacks(threads))} samples are in {place(top)}"
            )
        yield Suspicion(
            "busy",
            "possible",
            summary,
            _ADVICE,
            threads,
            hot_functions=hot,
            still_for=min(thread.still_for for thread in threads),
        )


def _stacks(threads: Sequence[Thread]) -> list[Stack]:
    stacks = []
    for thread in threads:
        record = thread.process.record
        since = record.samples[-1].t - min(thread.still_for, _PROFILE_AGE)
        stacks += [e.stack for e in record.profile if e.tid == thread.tid and e.t >= since]
        stacks.append(thread.stack)
    return [stack for stack in stacks if stack]


def hot_functions(threads: Sequence[Thread]) -> tuple[HotFunction, ...]:
    stacks = _stacks(threads)
    frames: dict[tuple[str, str | None], Counter[Frame]] = defaultdict(Counter)
    for stack in stacks:
        frame = _charged(stack)
        frames[frame.function, frame.module or frame.file][frame] += 1
    hot = []
    for lines in sorted(frames.values(), key=Counter.total, reverse=True)[:_SHOWN]:
        frame = lines.most_common(1)[0][0]
        share = lines.total() / len(stacks)
        hot.append(HotFunction(frame.function, share, frame.module, frame.file, frame.line))
    return tuple(hot)


def _charged(stack: Stack) -> Frame:
    """Time in the runtime is charged to the job's function that called it."""
    return next((frame for frame in stack if not is_runtime(frame)), stack[0])
