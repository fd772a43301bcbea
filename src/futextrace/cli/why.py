"""`futextrace why`: diagnose a job that is already stuck."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report, say
from futextrace.model.errors import UsageError


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "explain a job that is already stuck"
    parser = subparsers.add_parser("why", help=summary, description=f"{summary}; needs no eBPF")
    shared.add_job(parser)
    parser.add_argument(
        "--core",
        action="append",
        type=shared.file_name,
        metavar="FILE",
        help="diagnose a core file, from gcore or the kernel; may be repeated, one per rank",
    )
    parser.add_argument(
        "--exe",
        type=shared.file_name,
        metavar="FILE",
        help="with --core: the program, if it is no longer where it ran from",
    )
    parser.add_argument(
        "--window",
        type=shared.duration,
        metavar="S",
        help="watch for this long, or less once a hang is proven or older than --hang-after"
        " (default: 3, or what --hang-after needs)",
    )
    shared.add_sampling(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.record.footprint import collect_rarely
    from futextrace.tracee import sandbox

    _check(arguments)
    collect_rarely()
    sandbox.warm_up()  # the unwinder's worker starts while the rest is imported
    return _examine_cores(arguments) if arguments.core else _examine_job(arguments)


def _check(arguments: argparse.Namespace) -> None:
    if bool(arguments.job) == bool(arguments.core):
        raise UsageError("Name the job in exactly one way:", "-p JOB or --core FILE.")
    if arguments.exe and not arguments.core:
        raise UsageError("--exe needs --core.")
    for name in ("window", "hang_after", "progress", "save_source") if arguments.core else ():
        if getattr(arguments, name):
            raise UsageError(f"--{name.replace('_', '-')} needs a live job, not a core.")


def _examine_cores(arguments: argparse.Namespace) -> int:
    from futextrace.monitor import post_mortem
    from futextrace.record.cores import read_cores

    recordings = read_cores(arguments.core, arguments.exe, shared.code_of(arguments))
    saved, problems = None, list[str]()
    if arguments.output:
        saved, problems = post_mortem.save(recordings, arguments.output, force=arguments.force)
    for problem in problems:
        say(problem)
    snapshot = post_mortem.judge(recordings)
    print_report(snapshot, arguments, saved=saved)
    return exit_status(snapshot) or int(bool(problems))


def _examine_job(arguments: argparse.Namespace) -> int:
    from futextrace.monitor.interrupts import Interrupts
    from futextrace.monitor.recorder import Recorder, open_writer
    from futextrace.monitor.why_loop import examine
    from futextrace.record.job import Job
    from futextrace.record.session import Options

    job = Job.named(arguments.job)
    interrupts = Interrupts()
    writer = open_writer(arguments.output, force=arguments.force)
    options = Options(
        "ptrace",
        may_stop=not arguments.no_stop,
        hang_after=arguments.hang_after,
        progress=arguments.progress,
        code=shared.code_of(arguments),
        save_source=arguments.save_source,
    )
    with Recorder(job, writer, options) as recorder:
        snapshot = examine(recorder, arguments.window, arguments.hang_after, interrupts.any)
    for problem in recorder.trace_problems:
        say(problem)
    if recorder.write_error:
        say(str(recorder.write_error))
    print_report(snapshot, arguments, saved=recorder.saved)
    return exit_status(snapshot) or int(recorder.write_error is not None)
