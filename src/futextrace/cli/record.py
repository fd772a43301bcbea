"""`futextrace record`: record a job to a trace, then print the report."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared
from futextrace.cli.output import HUNG
from futextrace.model.errors import UsageError


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "record a job to a trace, then print the report"
    parser = subparsers.add_parser(
        "record",
        help=summary,
        description=summary,
        usage="%(prog)s [options] (-p JOB | -a | -- CMD ...)",
    )
    shared.add_recording(parser)
    parser.add_argument("--duration", type=shared.duration, metavar="S", help="stop after so long")
    parser.add_argument(
        "--until-hang",
        action="store_true",
        help="stop on proof of a hang, after 10 s of a likely one, or after --hang-after",
    )
    parser.add_argument(
        "--kill",
        action="store_true",
        help="as --until-hang, then kill the job: only on proof, or after --hang-after",
    )
    parser.add_argument(
        "--on-hang",
        metavar="CMD",
        help="a shell command to run when the job hangs, before --kill; it gets FUTEXTRACE_TRACE,"
        " FUTEXTRACE_PIDS, FUTEXTRACE_RANKS, FUTEXTRACE_HOSTS, FUTEXTRACE_KIND and"
        " FUTEXTRACE_SUMMARY in its environment",
    )
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    shared.check_recording(arguments)
    if arguments.kill and arguments.all:
        raise UsageError("--kill with -a would kill every process.", "Name the job with -p.")
    supervised = None
    if arguments.command:
        from futextrace.record.supervisor import Supervised

        supervised = Supervised()  # before the large imports, so that the supervisor stays small
    from futextrace.cli.record_display import RecordDisplay
    from futextrace.monitor.options import StopOptions
    from futextrace.monitor.record_loop import record

    stop = StopOptions(
        arguments.duration,
        arguments.until_hang or arguments.kill,
        arguments.kill,
        arguments.on_hang,
    )
    with RecordDisplay(arguments) as display:
        outcome = record(shared.recording_options(arguments), stop, display, supervised)
    return {"hung": HUNG, "not hung": 0, "failed": 1}[outcome]
