"""Each classifier says whether a root is one kind of thing. It changes nothing."""

from collections.abc import Callable

from futextrace.analysis.causes import Cause, Root
from futextrace.analysis.classifiers import abandoned, cycles, ends, messages, ranks, tasks
from futextrace.analysis.graph import WaitGraph

Classifier = Callable[[WaitGraph, Root], Cause | None]

CLASSIFIERS: tuple[Classifier, ...] = (
    abandoned.leaked_pipe,
    abandoned.lost_task,
    abandoned.lost_wakeup,
    abandoned.owner_gone,
    abandoned.unended,
    cycles.lock_cycle,
    cycles.wait_cycle,
    ends.chain_end,
    ends.stopped,
    messages.dropped,
    messages.in_network,
    messages.not_taken,
    messages.peer_left,
    ranks.absent,
    ranks.gpu_stall,
    ranks.mismatch,
    ranks.rank_cycle,
    ranks.rank_left,
    ranks.straggler,
    ranks.stranded,
    ranks.unfinished,
    ranks.unmet,
    tasks.dead_task,
    tasks.exhausted,
    tasks.loop_blocked,
)
