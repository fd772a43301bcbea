"""What a report says, and in what order, for the text, Markdown and HTML forms alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from futextrace.model.events import Exited
from futextrace.model.plumbing import own_part
from futextrace.model.snapshot import Death, Finding, HotFunction, Snapshot, Suspect, ThreadView
from futextrace.model.state import Frame
from futextrace.model.units import duration
from futextrace.render import ledger
from futextrace.render.chain import Link, links
from futextrace.render.drawing import Drawing, doing, wrapped
from futextrace.render.explain.wording import ending
from futextrace.render.frames import frame_text, has_more_to_tell, location, source
from futextrace.render.groups import Group, group_threads, headcount, threads_of
from futextrace.render.safe import clip
from futextrace.render.words import count

LABEL_WIDTH = 10
_SENTENCE_LIMIT = 2000
_WORTH_A_MENTION = 0.1  # of a core
_SCREEN = 40  # lines
_PLAIN_NODE = re.compile(r"(?!.*[0-9]{19})[A-Za-z0-9_.-]+")  # a trace's host can be any text
_SCREEN_OF_DUMPS = 24  # which have no threads to list


class _Room(NamedTuple):
    """How many of each thing are shown."""

    findings: int
    places: int
    stacks: int
    events: int
    sentences: int
    sources: bool  # of threads outside the drawing


# The first of these that fits the screen is used. Where the user's threads are is the last to go.
_ROOMS = (
    _Room(2, 12, 3, 4, 4, True),
    _Room(1, 12, 3, 2, 3, False),
    _Room(1, 12, 2, 0, 1, False),
    _Room(1, 6, 2, 0, 1, False),
    _Room(1, 3, 1, 0, 1, False),
)


class Entry(Struct, frozen=True):
    """A labelled part of a report. All its text is plain already."""

    label: str
    lines: Sequence[str]
    laid_out: bool = False  # False: each line is a sentence, to be wrapped


@dataclass
class Section:
    title: str = ""
    scope: str = ""
    summary: str = ""
    drawing: Sequence[str] = ()
    entries: list[Entry] = field(default_factory=list)
    finding: Finding | None = None
    chain: Sequence[Link] = ()


def sections(
    snapshot: Snapshot,
    *,
    verbose: bool = False,
    width: int = 100,
    saved: str | None = None,
    for_page: bool = False,
) -> list[Section]:
    """The findings or else the verdict, and then an untitled section about the job as a whole.

    A page has room for every sentence, and shows threads and stacks in its own way.
    """
    screen = _SCREEN_OF_DUMPS if snapshot.backend == "dump" else _SCREEN
    for room in _ROOMS:
        parts = _Report(snapshot, verbose, width, for_page, room).sections(saved)
        if (
            verbose
            or for_page
            or sum(len(block) + 1 for part in parts for block in blocks(part, width)) <= screen
        ):
            break
    return parts


def blocks(section: Section, width: int) -> list[list[str]]:
    """A section as paragraphs of lines, for a terminal."""
    heading = wrapped(f"{section.title}  {section.scope}", width) + wrapped(section.summary, width)
    entries = [line for entry in section.entries for line in _labelled(entry, width)]
    return [block for block in (heading, list(section.drawing), entries) if block]


def _labelled(entry: Entry, width: int) -> list[str]:
    lines = list(entry.lines)
    if not entry.laid_out:
        hang = "  " if len(lines) > 1 else ""
        lines = [row for line in lines for row in wrapped(line, width - LABEL_WIDTH, hang=hang)]
    return [f"{'' if row else entry.label:{LABEL_WIDTH}}{line}" for row, line in enumerate(lines)]


def title(finding: Finding) -> str:
    return f"{finding.kind.replace('-', ' ').upper()} ({finding.confidence})"


class _Report:
    def __init__(
        self, snapshot: Snapshot, verbose: bool, width: int, for_page: bool, room: _Room
    ) -> None:
        self._room = room
        self._unabridged = verbose or for_page
        self._snapshot = snapshot
        self._verbose = verbose
        self._inner_width = width - LABEL_WIDTH
        self._draw = Drawing(snapshot, width, verbose)
        self._shown: set[str] = set()
        self._parents = {(process.host, process.parent) for process in snapshot.processes}

    def sections(self, saved: str | None) -> list[Section]:
        findings = self._snapshot.findings
        in_full = findings[: 50 if self._unabridged else self._room.findings]
        if not self._unabridged and in_full and in_full[-1].confidence == "possible":
            in_full = in_full[:1]
        parts = [self._finding(finding) for finding in in_full]
        if not parts or self._snapshot.verdict in ("idle", "unknown", "running"):
            parts.insert(0, self._verdict())
        elif self._snapshot.verdict == "stalled":
            parts[0].title = f"STALLED, or only slow: {parts[0].title}"
        if self._snapshot.ending:
            parts[0].entries.insert(0, self._said("Ended", [self._snapshot.ending]))
        parts.append(self._about_the_job(findings[len(in_full) :], saved))
        for part in parts:
            part.entries = [entry for entry in part.entries if entry.lines]
        return parts

    def _finding(self, finding: Finding) -> Section:
        culprits = threads_of(self._snapshot, finding.culprits)
        victims = threads_of(self._snapshot, finding.victims)
        chain = links(self._snapshot, finding)
        drawn = {thread.id for link in chain for thread in link.threads}
        scope = _scope(culprits + victims)
        if finding.still_for:
            scope += f"{', ' if scope else ''}no progress for {duration(finding.still_for)}"
        past = finding.last_events[::-1][: None if self._unabridged else self._room.events]
        events = [
            f"{duration(max(0, self._snapshot.at - e.at))} earlier, {e.text}" for e in past[::-1]
        ]
        entries = [
            self._threads("Also", (t for t in culprits if t.id not in drawn)),
            self._threads(
                "Victims", (t for t in victims if t.id not in drawn and not _launches(t))
            ),
            Entry("Hot", [_hot(each) for each in finding.hot_functions[:5]], laid_out=True),
            self._said("Evidence", finding.details, self._room.sentences + 1),
            self._said("Messages", [finding.messages]),
            self._said("History", events),
            self._said("Fix", [finding.advice]),
            self._said("Assumes", self._assumptions(finding), min(3, self._room.sentences)),
            self._stacks(finding),
        ]
        self._shown.update(finding.culprits, finding.victims)
        summary = clip(finding.summary, _SENTENCE_LIMIT)
        drawing = self._draw.chain(chain, finding.cycle_length > 0, summary) if chain else []
        return Section(title(finding), scope, summary, drawing, entries, finding, chain)

    def _assumptions(self, finding: Finding) -> list[str]:
        """By default only the weakest, since they are what sets the confidence."""
        if self._unabridged:
            return [f"{each.text} ({each.grade})" for each in finding.assumptions]
        weakest = next((each.grade for each in finding.assumptions if each.grade != "read"), None)
        return [each.text for each in finding.assumptions if each.grade == weakest]

    def _verdict(self) -> Section:
        snapshot = self._snapshot
        title, entries = snapshot.verdict.upper(), []
        ended = {(process.host, process.pid) for process in snapshot.processes if process.ended}
        if ended and not snapshot.foreground and snapshot.verdict == "running":
            title = "ENDED"
            gone = (
                t for t in snapshot.threads.values() if (t.host, t.pid) in ended and _is_users(t)
            )
            places = (
                f"{self._draw.name(g)} was in {location(g[0].stack)} at an earlier look"
                for g in group_threads(gone)
            )
            entries = [
                self._said("Last seen", () if self._unabridged else places, _ROOMS[-1].places)
            ]
        scope = _scope(list(snapshot.threads.values()))
        return Section(title, scope, clip(snapshot.summary, _SENTENCE_LIMIT), entries=entries)

    def _elsewhere(self) -> list[Entry]:
        """The foreground that no finding shows, and any other thread that is at work."""
        snapshot = self._snapshot
        rest = [t for t in threads_of(snapshot, snapshot.foreground) if t.id not in self._shown]
        if self._shown or any(map(_is_users, rest)):
            rest = [
                thread for thread in rest if _is_users(thread) or not self._has_children(thread)
            ]
        label = "Elsewhere" if self._shown else "Threads"
        self._shown.update(thread.id for thread in rest)
        others = (thread for thread in snapshot.threads.values() if thread.id not in self._shown)
        working = [thread for thread in others if (thread.cpu_share or 0) >= _WORTH_A_MENTION]
        self._shown.update(thread.id for thread in working)
        return [self._threads(label, rest), self._threads("Libraries", working, 2)]

    def _has_children(self, thread: ThreadView) -> bool:
        return (thread.host, thread.pid) in self._parents

    def _about_the_job(self, other_findings: Sequence[Finding], saved: str | None) -> Section:
        snapshot = self._snapshot
        more = [f"{title(finding)}: {finding.summary}" for finding in other_findings]
        faulty = [gpu for gpu in snapshot.gpus if self._verbose or gpu.device.xids]
        entries = [
            self._said("Suspects", suspect_texts(snapshot.suspects), 4),
            *(() if self._unabridged else self._elsewhere()),
            self._said("Deaths", map(death_text, snapshot.deaths), min(3, self._room.sentences)),
            self._said("More", more, min(3, self._room.sentences)),
            self._said("Notes", [note.summary for note in snapshot.notes], self._room.sentences),
            self._said("GPUs", [ledger.gpu_text(gpu) for gpu in faulty], 4),
            self._said("Not seen", snapshot.blind_spots, self._room.sentences),
        ]
        if self._verbose:
            ended = [f"{p.name} {p.pid} {p.ended}" for p in snapshot.processes if p.ended]
            entries += [
                self._said("Exited", ended),
                self._said("Ledger", map(ledger.connection_text, snapshot.connections)),
                self._said("Driver", map(ledger.driver_call_text, snapshot.driver_calls)),
                self._all_threads(),
            ]
        entries += [self._said("Hidden", [self._hidden()]), self._said("Saved", [saved])]
        return Section(entries=entries)

    def _threads(
        self, label: str, threads: Iterable[ThreadView], limit: int | None = None
    ) -> Entry:
        groups = sorted(group_threads(threads), key=lambda group: not _is_users(group[0]))
        limit, sources = limit or self._room.places, self._room.sources
        lines = self._draw.groups(groups, self._inner_width, limit, with_source=sources)
        return Entry(label, lines, laid_out=True)

    def _stacks(self, finding: Finding) -> Entry:
        """The culprits' stacks, where they say more than the drawing has."""
        lines: list[str] = []
        groups = group_threads(threads_of(self._snapshot, finding.culprits))
        order = {id: position for position, id in enumerate(finding.culprits)}
        groups.sort(key=lambda group: order[group[0].id])
        for group in groups[: 0 if self._unabridged else self._room.stacks]:
            if has_more_to_tell(group[0].stack):
                lines += self._draw.stack(group, self._inner_width)
        return Entry("Stacks", lines, laid_out=True)

    def _all_threads(self) -> Entry:
        lines: list[str] = []
        groups = group_threads(self._snapshot.threads.values())
        for group in sorted(groups, key=lambda group: group[0].id not in self._shown):
            lines += wrapped(
                f"{self._draw.name(group)}: {_state(group)}", self._inner_width, hang="    "
            )
            lines += [f"  {frame_text(frame, full=True)}" for frame in group[0].stack]
        return Entry("Threads", lines, laid_out=True)

    def _hidden(self) -> str:
        snapshot = self._snapshot
        rest = [thread for thread in snapshot.threads.values() if thread.id not in self._shown]
        hidden = headcount(rest).replace(" ", " background ", 1)
        sentences = [f"{hidden}; --verbose shows all."] if hidden and not self._unabridged else []
        if snapshot.dropped_events:
            sentences.append(f"The probes dropped {count(snapshot.dropped_events, 'event')}.")
        elif sentences and snapshot.dropped_events == 0:
            sentences.append("No events dropped.")
        return " ".join(sentences)

    def _said(self, label: str, sentences: Iterable[str | None], limit: int = 100) -> Entry:
        said = [sentence for sentence in sentences if sentence]
        kept = said if self._unabridged or len(said) <= limit + 1 else said[:limit]
        lines = [clip(sentence, _SENTENCE_LIMIT) for sentence in kept]
        if len(kept) < len(said):
            lines.append(f"… and {len(said) - len(kept):,} more; --verbose shows all.")
        return Entry(label, lines)


def _is_users(thread: ThreadView) -> bool:
    return any(frame.user for frame in own_part(thread.stack))


def _launches(thread: ThreadView) -> bool:
    """Launchers and shells wait for every hung job, and say nothing of this one."""
    return thread.wait is not None and thread.wait.kind == "child" and not _is_users(thread)


def death_text(death: Death) -> str:
    """As in "rank 1 (train.py 812) raised KeyError at data.py:8, and exited with status 1"."""
    name = f"{death.name} {death.pid}"
    parts = []
    if raised := death.exception:
        place = source(Frame("", file=raised.file, line=raised.line))
        parts.append(f"raised {raised.type}{f' at {place}' if place else ''}")
    if death.signal or death.status:
        parts.append(ending(Exited(death.at, death.pid, status=death.status, signal=death.signal)))
    who = name if death.rank is None else f"rank {death.rank} ({name})"
    return f"{who} {', and '.join(parts)}"


def suspect_texts(suspects: Sequence[Suspect]) -> list[str]:
    """Nodes that failed alike share a sentence."""
    if not suspects:
        return []
    from ClusterShell.NodeSet import NodeSet

    alike: dict[tuple[str, str], list[Suspect]] = {}
    for each in suspects:
        # What ssh or a recorder says of one node names it, and so differs for each.
        key = each.text.partition(":")[0] if each.reason in ("failed", "timeout") else ""
        alike.setdefault((each.reason, key), []).append(each)
    texts = []
    for first, *others in alike.values():
        rest = sorted({each.node for each in others} - {first.node})
        is_plain = all(_PLAIN_NODE.fullmatch(node) for node in rest)
        names = str(NodeSet.fromlist(rest)) if is_plain else ", ".join(rest)
        texts.append(f"{first.node} {first.text}{f' (likewise {names})' if rest else ''}")
    return texts


def _scope(threads: Sequence[ThreadView]) -> str:
    hosts = len({thread.host for thread in threads} - {""})
    processes = len({(thread.host, thread.pid) for thread in threads if not thread.from_dump})
    parts = [count(hosts, "host")] if hosts > 1 else []
    parts += [count(processes, "process")] if processes else []
    parts += [headcount({t.id: t for t in threads}.values())] if threads else []
    return ", ".join(parts)


def _state(group: Group) -> str:
    first = group[0]
    still = f", for {duration(first.still_for)}" if first.still_for else ""
    return f"{'idle, ' if first.idle else ''}{doing(first)}{still}"


def _hot(hot: HotFunction) -> str:
    return f"{hot.share:4.0%}  {frame_text(Frame(hot.function, hot.module, hot.file, hot.line))}"
