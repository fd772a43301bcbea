"""What befalls asyncio's tasks in particular. Their cycles are classified like those of threads."""

from futextrace.analysis import facts
from futextrace.analysis.causes import DeadTask, Exhausted, LoopBlocked, Root
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.traits import traits
from futextrace.model.snapshot import FindingKind


def dead_task(graph: WaitGraph, root: Root) -> DeadTask | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.TaskDied):
            process = link.waiter.process
            links = (graph.links.get(task) for task in process.tasks)
            alike = [
                k.waiter
                for k in links
                if k and isinstance(k.fact, facts.TaskDied) and k.fact.task is fact.task
            ]
            shared = process, fact.task.number
            return DeadTask(culprits=[link.waiter, *alike], links=[link], fact=fact, shared=shared)
    return None


def exhausted(graph: WaitGraph, root: Root) -> Exhausted | None:
    """Every holder of a bounded resource waits for more of it, itself or through other tasks."""
    for link in root.links:
        if not (traits(link.wait).bounded and link.named):
            continue
        theirs = [graph.links.get(holder) for holder in link.named]
        again = all(k and k.wait.key == link.wait.key for k in theirs)
        joined = all(k and k.waiter in root.nodes and k.wait.nature == "end" for k in theirs)
        if again or joined:
            first = theirs[0] or link
            waiters = (k for k in graph.on_same_resource(link) if k.waiter in first.named)
            wanted = first if again else next(waiters, link)
            return Exhausted(
                kind="deadlock",
                culprits=link.named,
                links=list(dict.fromkeys((first, wanted))),
                shared=(link.waiter.process, link.wait.key),
            )
    return None


def loop_blocked(graph: WaitGraph, root: Root) -> LoopBlocked | None:
    for link in (*root.chain[-1:], *root.links[:1]):
        if traits(link.wait).turn and link.named:
            thread = link.named[0]
            links = [link, *filter(None, [graph.links.get(thread)])]
            kind: FindingKind = "busy" if thread.motion == "busy" else "blocked-holder"
            return LoopBlocked(kind=kind, culprits=[thread], links=links, shared=thread)
    return None
