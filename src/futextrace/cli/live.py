"""`futextrace live`: the terminal UI on a running job."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared
from futextrace.cli.output import say
from futextrace.cli.replay import add_theme
from futextrace.model.errors import UsageError


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "watch a running job in the terminal; quitting leaves it running"
    parser = subparsers.add_parser(
        "live",
        help=summary,
        description=summary,
        usage="%(prog)s [options] (-p JOB | -a | -- CMD ...)",
    )
    parser.add_argument(
        "--log", metavar="FILE", help="where CMD's output goes (default: a new file in this folder)"
    )
    add_theme(parser)
    shared.add_recording(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.cli.live_source import LiveSource
    from futextrace.tui.terminal import require_terminal, show

    shared.check_recording(arguments)
    if arguments.log and not arguments.command:
        raise UsageError("--log is for the output of a command.", "Drop it, or use -- CMD.")
    require_terminal("Use `futextrace why`, or `record` and then `report`.")
    source = LiveSource(arguments)
    try:
        show(source, arguments.theme)
    finally:
        for line in source.close():
            say(line)
    return 0
