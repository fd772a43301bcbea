"""What a detector reports, before victims, messages and history are added."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from futextrace.analysis.connections import End
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link
from futextrace.model.snapshot import Confidence, FindingKind, HotFunction


@dataclass(eq=False)
class Suspicion:
    kind: FindingKind
    confidence: Confidence
    summary: str
    advice: str
    culprits: Sequence[Thread]  # the most telling first
    links: Sequence[Link] = ()  # the chain, or the cycle in order
    is_cycle: bool = False
    victims: Sequence[Thread] = ()  # besides those that the graph shows behind the culprits
    details: list[str] = field(default_factory=list)
    ends: Sequence[End] = ()  # connections to account for, besides those of the links
    stage: str | None = None
    hot_functions: tuple[HotFunction, ...] = ()
    still_for: float | None = None  # by default, the least of the links' waiters


# A detector is a generator: `graph.explained` grows as its suspicions are accepted.
Detector = Callable[[WaitGraph], Iterable[Suspicion]]
