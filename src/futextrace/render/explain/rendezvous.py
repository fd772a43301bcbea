"""What is said of ranks, and of their launchers, that wait to find each other."""

from collections.abc import Sequence

from futextrace.analysis import causes, facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.rendezvous import is_local, meeting_of
from futextrace.model.ranks import Meeting
from futextrace.render.explain.rank_wording import address, at, headcount, rank_list, subject
from futextrace.render.explain.story import Story, tell

Threads = Sequence[Thread]

_MOST_LISTED = 1 << 16


@tell.register
def _unmet(cause: causes.Unmet, job: Job, culprits: Threads) -> Story:
    fact, first = cause.fact, culprits[0]
    own = meeting_of(first) or fact.meeting
    if fact.flaw:
        return _flawed(job, fact.flaw, own)
    summary = f"{_position(job, culprits)}: {headcount(job, first)}"
    if not own.connected:
        if fact.server:
            where = f"{_subject(job, [fact.server], 'listens', 'listen')} on port {own.port}"
            summary += "" if is_local(own) else f", though {where} of {fact.server.process.host}"
            return Story(
                summary,
                "It may only be about to try again. If not, check that the address is that of the "
                "machine which listens, and that no firewall is between them.",
            )
        first_party = "node" if own.of_nodes else "rank"
        return Story(
            summary,
            f"The first {first_party} opens that port, so see whether it has started, and on that "
            f"machine. {_same_address(own)}",
        )
    if fact.joined == own.size:
        return Story(
            f"{summary}, but they have yet to connect to each other",
            "If that lasts, check the interface that each one announces (GLOO_SOCKET_IFNAME, "
            "NCCL_SOCKET_IFNAME) and the firewall between them.",
        )
    if own.port or own.path:
        summary = f"{_position(job, culprits)}, on {address(own)}: {headcount(job, first)}"
    if fact.present is not None and own.size <= _MOST_LISTED:
        absent = rank_list(set(range(own.size)) - fact.present)
        summary += f"; {'node ' * own.of_nodes}{absent} could not be seen"
    setting = "--nnodes" if own.of_nodes else "the world size"
    return Story(
        summary,
        f"Look at the other nodes too (why --nodes), and check that {setting} is the number of "
        f"{_parties(own)} that were started. {_same_address(own)}",
    )


def _flawed(job: Job, flaw: facts.Flaw, odd: Meeting) -> Story:
    opening = _position(job, flaw.odd)
    usual = (meeting_of(flaw.usual[0]) if flaw.usual else None) or odd
    if flaw.what == "twice":
        setting = "--node-rank" if odd.of_nodes else "rank"
        return Story(
            f"{len(flaw.odd):,} processes are in {_label(flaw.odd[0])}{at(flaw.odd[0])} as "
            f"{'node ' * odd.of_nodes}rank {odd.place} of {odd.size:,}",
            f"Give each its own {setting}, from 0 to {odd.size - 1}. A local rank repeats on "
            "every node, so it will not do.",
        )
    if flaw.what == "size":
        expects = _subject(job, flaw.usual, "expects", "expect")
        return Story(
            f"{opening} for {odd.size:,} {_parties(odd)}, while {expects} {usual.size:,}",
            f"Give them all the same {'--nnodes' if odd.of_nodes else 'world size'}.",
        )
    waits = _subject(job, flaw.usual, "waits", "wait")
    if (odd.port, odd.path) == (usual.port, usual.path) and odd.run != usual.run:
        return Story(
            f"{opening}, while {waits} at the same address under another id",
            "Give every node the same --rdzv-id.",
        )
    here = f", on {address(odd)}" if odd.connected else f": {headcount(job, flaw.odd[0])}"
    there = f"{waits} on {address(usual)}"
    if usual.serves:
        server = flaw.usual[0]
        there = f"{_subject(job, [server], 'listens', 'listen')} on port {usual.port}"
        if server.process.host != flaw.odd[0].process.host:
            there += f" of {server.process.host}"
    return Story(f"{opening}{here}, while {there}", _same_address(odd))


def _same_address(meeting: Meeting) -> str:
    if meeting.path:
        return "Every rank must be given the same file, on a file system that they share."
    if meeting.of_nodes:
        return (
            "Every node must be given the same address and port (--rdzv-endpoint, or "
            "--master-addr and --master-port)."
        )
    return (
        "Every rank must be given the same address and port (MASTER_ADDR and MASTER_PORT), and "
        "localhost will not do for a rank on another machine."
    )


def _subject(job: Job, threads: Threads, singular: str, plural: str) -> str:
    meetings = [each for thread in threads if (each := meeting_of(thread))]
    places = {each.place for each in meetings if each.place is not None}
    if len(places) != len(threads):
        return subject(job, threads, singular, plural)
    named = f"{'node ' * meetings[0].of_nodes}{rank_list(places)}"
    return f"{named} {singular if len(places) == 1 else plural}"


def _position(job: Job, threads: Threads) -> str:
    return f"{_subject(job, threads, 'is in', 'are in')} {_label(threads[0])}{at(threads[0])}"


def _label(thread: Thread) -> str:
    return thread.sample.wait.label if thread.sample.wait else "a rendezvous"


def _parties(meeting: Meeting) -> str:
    return "nodes" if meeting.of_nodes else "ranks"
