"""Gathers threads that are in the same place, and names them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from futextrace.model.snapshot import Snapshot, ThreadView
from futextrace.render.frames import call_site
from futextrace.render.safe import clip
from futextrace.render.words import count, listed, ranges

Group = Sequence[ThreadView]

_NAME_LIMIT = 40


def threads_of(snapshot: Snapshot, ids: Iterable[str]) -> list[ThreadView]:
    """Those of the threads that the snapshot has, once each."""
    return [snapshot.threads[id] for id in dict.fromkeys(ids) if id in snapshot.threads]


def group_threads(threads: Iterable[ThreadView]) -> list[list[ThreadView]]:
    """Threads with equal stacks and the same kind of wait. The odd ones out come first."""
    by_identity: dict[object, list[ThreadView]] = {}
    by_value: dict[object, list[ThreadView]] = {}
    for thread in threads:
        wait, stack = thread.wait, thread.stack
        restless = wait is not None and wait.restless
        # With no stack to compare, only the name says that two threads are alike.
        rest = wait and wait.kind, restless, thread.motion, "" if stack else thread.name
        if thread.from_dump:  # the same goes for its operation
            rest = None, False, "blocked", wait.call.operation if wait and wait.call else ""
        # Equal stacks are mostly one object, and hashing every frame of each would be slow.
        identity = id(stack), rest
        if identity not in by_identity:
            place = call_site(stack) if restless else stack
            by_identity[identity] = by_value.setdefault((place, rest), [])
        by_identity[identity].append(thread)
    return sorted(by_value.values(), key=len)


def headcount(actors: Iterable[ThreadView]) -> str:
    """As in "3 threads, 10,000 tasks"."""
    sizes = Counter[str]()
    for actor in actors:
        noun = "rank" if actor.from_dump else "thread" if actor.task is None else "task"
        sizes[noun] += 1 + actor.unread
    return ", ".join(count(sizes[each], each) for each in ("rank", "thread", "task") if sizes[each])


def spans_hosts(snapshot: Snapshot) -> bool:
    return len({process.host for process in snapshot.processes} - {""}) > 1


def thread_name(thread: ThreadView, *, with_host: bool = False) -> str:
    """As in 'rank 3 train.py 8731 "MainThread"'. A second number is the thread's own id."""
    if thread.from_dump:
        host = f" on {clip(thread.host, _NAME_LIMIT)}" if with_host and thread.host else ""
        return f"rank {thread.rank}{host}"
    if thread.task is not None:
        return f'{_process(thread, with_host)} {thread.pid} task "{clip(thread.task, _NAME_LIMIT)}"'
    ids = f"{thread.pid}" if thread.tid == thread.pid else f"{thread.pid}/{thread.tid}"
    own_name = thread.name != thread.process_name[: max(15, len(thread.name))]
    name = f' "{clip(thread.name, _NAME_LIMIT)}"' if own_name else ""
    return f"{_process(thread, with_host)} {ids}{name}"


def group_name(group: Group, *, with_host: bool = False) -> str:
    """As in 'ranks 0-2,4-7 "MainThread"' or 'server 812: 16 threads "worker"'."""
    first = group[0]
    if len(group) == 1 and not first.unread:
        return thread_name(first, with_host=with_host)
    if first.from_dump:
        return f"ranks {ranges(thread.rank or 0 for thread in group)}"
    names = list(dict.fromkeys(thread.name for thread in group))
    named = f' "{clip(names[0], _NAME_LIMIT)}"' + (",…" if len(names) > 1 else "")
    if names == [first.process_name[: max(15, len(first.name))]]:
        named = ""
    threads = headcount(group)
    processes = len({(thread.host, thread.pid) for thread in group})
    if processes == 1:
        return f"{_process(first, with_host)} {first.pid}: {threads}{named}"
    ranks = {thread.rank for thread in group if thread.rank is not None}
    if all(thread.rank is not None for thread in group) and len(ranks) > 1:
        who = f"ranks {ranges(ranks)}"
    else:
        programs = listed((clip(thread.process_name, _NAME_LIMIT) for thread in group), 2)
        pids = "" if with_host else f" {ranges((thread.pid for thread in group), 3)}"
        who = f"{count(processes, 'process')} ({programs}{pids})"
    return f"{who}{named}" if len(group) == processes else f"{who}: {threads}{named}"


def short_name(group: Group, beside: ThreadView) -> str:
    """Enough to find the group among the lines around, as in 'ranks 1-3' or '"sender"'."""
    first, ranks = group[0], {thread.rank for thread in group}
    if (first.host, first.pid) == (beside.host, beside.pid):
        if first.task is not None:
            return f'task "{clip(first.task, _NAME_LIMIT)}"'
        alike = first.name in (beside.name, first.process_name[:15])
        return f"thread {first.tid}" if alike else f'"{clip(first.name, _NAME_LIMIT)}"'
    if None not in ranks:
        return f"rank{'s' * (len(ranks) > 1)} {ranges(rank or 0 for rank in ranks)}"
    own = "" if first.tid == first.pid else f"/{first.tid}"
    return f"{clip(first.process_name, _NAME_LIMIT)} {first.pid}{own}"


def _process(thread: ThreadView, with_host: bool) -> str:
    rank = "" if thread.rank is None else f"rank {thread.rank} "
    host = f"{clip(thread.host, _NAME_LIMIT)} " if with_host else ""
    return f"{rank}{host}{clip(thread.process_name, _NAME_LIMIT)}"
