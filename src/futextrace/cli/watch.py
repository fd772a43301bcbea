"""`futextrace watch`: one verdict on the traces that a job's recorders are writing."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "follow the traces in a folder as one job, and report when it hangs or ends"
    parser = subparsers.add_parser("watch", help=summary, description=summary)
    parser.add_argument(
        "folder", type=shared.file_name, metavar="FOLDER", help="where `record -o` writes"
    )
    shared.add_hang_after(parser)
    parser.add_argument(
        "--on-hang",
        metavar="CMD",
        help="a shell command such as scancel, run only on proof or after --hang-after; it gets"
        " FUTEXTRACE_TRACE, FUTEXTRACE_KIND, FUTEXTRACE_SUMMARY, FUTEXTRACE_RANKS, FUTEXTRACE_HOSTS"
        " and FUTEXTRACE_PIDS in its environment",
    )
    shared.add_progress(parser)
    parser.add_argument(
        "--metrics",
        type=shared.file_name,
        metavar="FILE",
        help="keep Prometheus metrics in this file, for node_exporter's textfile collector",
    )
    parser.add_argument("--duration", type=shared.duration, metavar="S", help="stop after so long")
    shared.add_report(parser)
    parser.set_defaults(command=None)  # so the report goes to standard output


def run(arguments: argparse.Namespace) -> int:
    from futextrace.cli.record_display import RecordDisplay
    from futextrace.monitor.cluster.watch_loop import WatchOptions, watch

    options = WatchOptions(*(getattr(arguments, name) for name in WatchOptions._fields))
    with RecordDisplay(arguments) as display:
        return exit_status(watch(options, display))
