"""Links for asyncio's tasks.

A server's tasks mostly wait by design, so little is owed to one: what another task holds, its turn
on the loop, and what a dead task had in hand. Awaiting another task only passes a debt on. Any task
can be cancelled, so no finding about tasks is proven. A wait that names nobody leads to the loop's
thread, which has a part in ending every wait.
"""

from collections import defaultdict
from collections.abc import Iterator

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Task, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Demand, Group, Link, WaitGraph, Way
from futextrace.analysis.links import descriptors, memory
from futextrace.analysis.links.candidates import Candidates
from futextrace.analysis.traits import traits
from futextrace.model.state import Wait


def links(graph: WaitGraph, candidates: Candidates) -> Iterator[Link]:
    """It also enters the tasks' demands, and those who hold what others need, in the graph."""
    for process in graph.job.live:
        if process.tasks:
            yield from _Linker(graph, candidates, process).links()


class _Linker:
    def __init__(self, graph: WaitGraph, candidates: Candidates, process: Process) -> None:
        self._graph, self._candidates, self._process = graph, candidates, process
        self._groups: dict[str, Group] = {}
        self._holders = process.task_holders
        self._waits = {t: t.wait for t in process.tasks if t.wait and self._counts(t, t.wait)}

    def links(self) -> Iterator[Link]:
        graph = self._graph
        graph.demands.update(dict.fromkeys(self._process.tasks, Demand.OPEN))
        graph.demands.update((t, self._demand(t, wait)) for t, wait in self._waits.items())
        self._pass_on_idleness()
        needed = self._needed()
        for task, wait in self._waits.items():
            if wait.nature != "sleep":
                link = self._link(task, wait)
                link.ways.append(Way(None, Assumption.NOT_CANCELLED))
                yield link
            elif task in needed:  # any other sleeper is simply on its way
                graph.ends[task] = Assumption.SLEEP_LEADS_NOWHERE

    def _counts(self, task: Task, wait: Wait) -> bool:
        """A ready task looks the same at every turn, unless a timer shows that it has had none."""
        motion = task.thread.motion
        if traits(wait).turn and not wait.facts.get("timer"):
            return motion == "blocked"
        return motion != "stopped"

    def _dead(self, wait: Wait) -> facts.TaskDied | None:
        dead = self._process.dead_tasks.get(wait.owners[0].task or 0) if wait.owners else None
        return dead and facts.TaskDied(*dead)

    def _demand(self, task: Task, wait: Wait) -> Demand:
        if self._dead(wait):
            is_due = traits(wait).future or traits(wait).backpressure or wait.evidence == "stack"
            return Demand.OWED if is_due else Demand.EXPECTED
        if wait.nature == "work":
            return Demand.IDLE
        if wait.nature == "lock" or traits(wait).turn:
            return Demand.OWED
        connections = self._graph.connections
        end = connections.end(self._process, wait.files[0].fd) if wait.files else None
        if end and wait.files[0].direction == "read":
            # A subscriber that last sent a ping looks the same, so time alone proves nothing.
            asked = connections.is_client(end) and end.spoke_last()
            return Demand.EXPECTED if asked else Demand.IDLE
        return Demand.OPEN

    def _awaited(self, wait: Wait) -> list[Thread]:
        """The tasks that a wait names; for one that is running, its thread."""
        if wait.nature == "lock":
            return self._holders.get(wait.key, [])
        actors = (self._process.by_task.get(owner.task or 0) for owner in wait.owners)
        return [actor for actor in actors if actor]

    def _pass_on_idleness(self) -> None:
        """Whoever waits only for tasks that wait for work is waiting for work too."""
        demands = self._graph.demands
        waiters: dict[str, list[Task]] = defaultdict(list)
        awaited: dict[str, set[Thread]] = {}
        keys: dict[Thread, list[str]] = defaultdict(list)
        for task, wait in self._waits.items():
            waiters[wait.key].append(task)
            if wait.key not in awaited:
                awaited[wait.key] = set(self._awaited(wait))
                for target in awaited[wait.key]:
                    keys[target].append(wait.key)
        idle = [task for task in self._waits if demands[task] is Demand.IDLE]
        for task in idle:
            for key in keys.pop(task, ()):
                awaited[key].discard(task)
                if not awaited[key]:
                    demands.update(dict.fromkeys(waiters[key], Demand.IDLE))
                    idle += waiters[key]

    def _needed(self) -> set[Thread]:
        """Whatever a holder waits for, those who need what it holds are owed it too."""
        graph = self._graph
        waiters: dict[str, list[Thread]] = defaultdict(list)
        for task, wait in self._waits.items():
            if wait.nature == "lock" and graph.demands[task] is Demand.OWED:
                waiters[wait.key].append(task)
        pending: list[Thread] = []
        for key, behind in waiters.items():
            for holder in self._holders.get(key, ()):
                graph.lock_waiters.setdefault(holder, []).extend(behind)
                pending.append(holder)
        needed = set(pending)
        for actor in pending:
            if actor.wait and isinstance(actor, Task) and graph.demands[actor] is not Demand.IDLE:
                graph.demands[actor] = Demand.OWED
                below = self._awaited(actor.wait) if actor.wait.nature == "end" else []
                pending += [each for each in below if each not in needed]
                needed.update(below)
        return needed

    def _link(self, task: Task, wait: Wait) -> Link:
        if dead := self._dead(wait):
            sure = wait.evidence == "stack"
            way = Way(None, Assumption.OWNER_GONE if sure else Assumption.NO_SUCCESSOR)
            return Link(task, wait, wait.evidence, [way], fact=dead)
        if wait.nature == "lock":
            return self._to_holders(task, wait)
        if wait.owners and (link := memory.to_owners(self._graph.job, task, wait)):
            return link
        if wait.files:
            link = descriptors.to_other_ends(self._graph, self._candidates, task, wait)
            link.ways.append(Way(None, Assumption.NO_ANSWER))
            return link
        return Link(task, wait, "elimination", [Way(task.thread), Way(None, Assumption.NO_ANSWER)])

    def _to_holders(self, task: Task, wait: Wait) -> Link:
        holders = self._holders.get(wait.key, [])
        if wait.key not in self._groups:
            self._groups[wait.key] = Group([Way(holder) for holder in holders])
        complete = bool(holders) and not wait.facts.get("unaccounted")
        ways = [Way(self._groups[wait.key]), Way(None, Assumption.OWNER_INFERRED)]
        if not complete:
            ways += [Way(task.thread), Way(None, Assumption.NO_OTHER_HOLDER)]
        link = Link(task, wait, "stack", ways, named=holders, exact=complete)
        link.needs_all = len(holders) == 1
        return link
