"""Which lines of the user's code a diagnosis shows."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.model.events import SourceText
from futextrace.model.snapshot import Snapshot
from futextrace.model.state import Frame
from futextrace.record.sources import Place


def places_in(snapshot: Snapshot, observed: Observations) -> list[Place]:
    """The most telling first."""
    records = ((observed.processes.get(pid), frame) for pid, frame in _frames(snapshot))
    return [Place(record.info, frame) for record, frame in records if record and record.info]


def _frames(snapshot: Snapshot) -> Iterator[tuple[int, Frame]]:
    for death in snapshot.deaths:
        if raised := death.exception:
            yield death.pid, Frame(raised.function or "", None, raised.file, raised.line, True)
    culprits = (id for finding in snapshot.findings for id in finding.culprits)
    victims = (id for finding in snapshot.findings for id in finding.victims)
    for id in (*culprits, *victims, *snapshot.foreground):
        thread = snapshot.threads.get(id)
        if thread and (frame := next((each for each in thread.stack if each.user), None)):
            yield thread.pid, frame


def with_sources(snapshot: Snapshot, texts: Iterable[SourceText]) -> Snapshot:
    sources = {file: dict(lines) for file, lines in snapshot.sources.items()}
    for text in texts:
        sources.setdefault(text.file, {}).update(enumerate(text.lines, text.first))
    return replace(snapshot, sources=sources)
