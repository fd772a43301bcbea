"""`futextrace live`: the terminal UI on a running job."""

from __future__ import annotations

import argparse
import contextlib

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
        usage="%(prog)s [options] (-p JOB | -a | --folder FOLDER | -- CMD ...)",
    )
    parser.add_argument(
        "--log", metavar="FILE", help="where CMD's output goes (default: a new file in this folder)"
    )
    parser.add_argument(
        "--folder",
        type=shared.file_name,
        help="follow the traces that recorders write there, as `watch` does",
    )
    add_theme(parser)
    shared.add_recording(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.cli.live_source import LiveSource
    from futextrace.tui.terminal import require_terminal, show

    if arguments.folder:
        return _follow_folder(arguments)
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


def _follow_folder(arguments: argparse.Namespace) -> int:
    from futextrace.cli.folder_source import FolderSource
    from futextrace.monitor.cluster.joint_view import JointView
    from futextrace.tui.terminal import require_terminal, show

    recording = ("job", "all", "command", "output", "log", "keep", "max_size", "probe", "code")
    if any(getattr(arguments, name) for name in recording):
        raise UsageError(
            "--folder records nothing itself.",
            "It takes only --hang-after, --progress and --theme.",
        )
    view = JointView(arguments.folder, arguments.hang_after, arguments.progress)
    with contextlib.closing(view):
        require_terminal("Use `futextrace watch`.")
        show(FolderSource(view), arguments.theme)
    return 0
