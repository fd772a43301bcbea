"""`futextrace report`: the diagnosis from traces."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report
from futextrace.model.errors import UsageError

if TYPE_CHECKING:
    from futextrace.model.snapshot import Snapshot


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "print the diagnosis from traces, dumps or logs"
    parser = subparsers.add_parser("report", help=summary, description=summary)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="traces, dumps, logs or folders of one job"
    )
    parser.add_argument(
        "--at", type=shared.moment, metavar="S", help="this many seconds in, not at the end"
    )
    shared.add_hang_after(parser)
    shared.add_code(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.cli.status_line import showing_progress
    from futextrace.record.footprint import collect_rarely

    collect_rarely()
    with showing_progress():
        snapshot = _diagnose(arguments)
    print_report(snapshot, arguments)
    return exit_status(snapshot)


def _diagnose(arguments: argparse.Namespace) -> Snapshot:
    from futextrace.diagnosis import Cursor, final_snapshot, with_code
    from futextrace.monitor.inputs import open_inputs

    recordings = with_code(open_inputs(arguments.files), shared.code_of(arguments))
    brief = not arguments.verbose
    if arguments.at is None:
        return final_snapshot(recordings, hang_after=arguments.hang_after, brief=brief)
    cursor = Cursor(recordings, hang_after=arguments.hang_after, brief=brief)
    # A second's slack, as people take the times from rounded output.
    if not cursor.begin - 1 <= arguments.at <= cursor.end + 1:
        raise UsageError(
            f"--at {arguments.at:g} is outside the recording,",
            f"which runs from {cursor.begin:.1f} to {cursor.end:.1f} s.",
        )
    return cursor.seek(min(max(arguments.at, cursor.begin), cursor.end))
