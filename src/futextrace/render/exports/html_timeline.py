"""The timeline of the HTML export: a lane per thread, or per process if there are many."""

from collections.abc import Iterator
from html import escape

from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import LIVELIEST_FIRST, Lane, Phase, Timeline
from futextrace.model.units import duration
from futextrace.render.focus import leading
from futextrace.render.safe import clip
from futextrace.render.words import count

_MAX_LANES = 64
_STEPS = 500  # across the page: nothing narrower can be seen
_TICKS = 4


def timeline_html(timeline: Timeline, snapshot: Snapshot) -> Iterator[str]:
    lanes = timeline.lanes if len(timeline.lanes) <= _MAX_LANES else timeline.by_process()
    culprits = {id for finding in snapshot.findings for id in finding.culprits}
    culprits |= {id.rpartition("/")[0] for id in culprits}
    places = leading(snapshot)
    places |= {id.rpartition("/")[0]: place for id, place in reversed(places.items())}
    shown = sorted(lanes, key=lambda lane: places.get(lane.id, len(places)))[:_MAX_LANES]
    length = max(timeline.end - timeline.begin, 1e-3)

    def percent(moment: float) -> float:
        return min(max(100 * (moment - timeline.begin) / length, 0.0), 100.0)

    legend = [f'<i class="{state}"></i>{state}' for state in LIVELIEST_FIRST]
    onset = ""
    if snapshot.findings and (still_for := snapshot.findings[0].still_for):
        onset = f'<i class="onset" style="left:{percent(snapshot.at - still_for):.2f}%"></i>'
        legend.append('<i class="onset"></i>no progress seen after')
    yield f'<p class="legend"><small>{"".join(legend)}</small></p><div class="timeline">'
    for lane in shown:
        name = escape(_name(lane))
        yield f"<div><b>{name}</b></div>" if lane.id in culprits else f"<div>{name}</div>"
        yield '<div class="lane">'
        for phase, began, ended in _visible(lane, timeline.end, length / _STEPS):
            place = f"left:{percent(began):.2f}%;width:{percent(ended) - percent(began):.2f}%"
            hint = escape(
                f"{began:.1f} s to {ended:.1f} s: {clip(phase.label or phase.state, 200)}"
            )
            yield f'<i class="{phase.state}" style="{place}" title="{hint}"></i>'
        yield f"{onset}</div>"
    ticks = (timeline.begin + length * tick / _TICKS for tick in range(_TICKS + 1))
    labels = "".join(f"<span>{duration(tick) if tick else 0}</span>" for tick in ticks)
    yield f'<div></div><div class="axis">{labels}</div></div>'
    if left_out := len(lanes) - len(shown) + timeline.omitted:
        yield f"<p><small>{count(left_out, 'more lane')} not drawn.</small></p>"


def _visible(lane: Lane, end: float, step: float) -> Iterator[tuple[Phase, float, float]]:
    """The lane's phases, with each run of brief ones shown as the liveliest of them."""
    run: list[Phase] = []
    reached = 0.0
    for phase, ended in lane.spans(end):
        if run and (ended - phase.at >= step or phase.at - run[0].at >= step):
            yield _liveliest(run), run[0].at, phase.at
            run = []
        run.append(phase)
        reached = ended
    yield _liveliest(run), run[0].at, reached


def _liveliest(phases: list[Phase]) -> Phase:
    return min(phases, key=lambda phase: LIVELIEST_FIRST.index(phase.state))


def _name(lane: Lane) -> str:
    rank = "" if lane.rank is None else f"rank {lane.rank} "
    ids = f"{lane.pid}" if lane.tid in (None, lane.pid) else f"{lane.pid}/{lane.tid}"
    thread = "" if lane.name == lane.process_name else f' "{clip(lane.name, 40)}"'
    return f"{rank}{clip(lane.process_name, 40)} {ids}{thread}"
