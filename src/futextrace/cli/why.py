"""`futextrace why`: diagnose a job that is already stuck."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report, say
from futextrace.model.errors import FutextraceError, UsageError

if TYPE_CHECKING:
    from futextrace.model.snapshot import Snapshot
    from futextrace.monitor.recorder import Recorder, Writer

_STAY_BEYOND = 5.0  # seconds after --timeout at which a node stops looking, though nobody says so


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
    parser.add_argument(
        "--nodes",
        metavar="NODESET",
        help="look at all these nodes at once, as in gpu[01-16]; `job` is those of -p slurm:ID",
    )
    parser.add_argument(
        "--via",
        metavar="srun|ssh|TEMPLATE",
        help="how to reach a node; a template is a prefix such as 'kubectl exec -i {node} --'"
        " (default: srun for a Slurm job, else ssh)",
    )
    parser.add_argument(
        "--timeout",
        type=shared.duration,
        metavar="S",
        help="with --nodes: name a node as a suspect if it has not looked by then"
        " (default: the window and 20 s)",
    )
    parser.add_argument("--relay", help=argparse.SUPPRESS)  # what --nodes runs on each node
    parser.set_defaults(parse=parser.parse_args)
    shared.add_sampling(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.record.footprint import collect_rarely
    from futextrace.tracee import sandbox

    if is_relay := arguments.relay is not None:
        from futextrace.monitor.cluster import relay

        _write_bytes([relay.stage_line("started")])
        arguments = arguments.parse(relay.words_of(arguments.relay))
    _check(arguments, is_relay=is_relay)
    if arguments.nodes is not None:
        from futextrace.cli import why_nodes

        return why_nodes.run(arguments)
    collect_rarely()
    sandbox.warm_up()  # the unwinder's worker starts while the rest is imported
    if arguments.core:
        return _examine_cores(arguments)
    return _relay(arguments) if is_relay else _examine_job(arguments)


def _check(arguments: argparse.Namespace, *, is_relay: bool) -> None:
    if bool(arguments.job) == bool(arguments.core):
        raise UsageError("Name the job in exactly one way:", "-p JOB or --core FILE.")
    if arguments.exe and not arguments.core:
        raise UsageError("--exe needs --core.")
    for name in (
        ("window", "hang_after", "progress", "save_source", "nodes") if arguments.core else ()
    ):
        if getattr(arguments, name):
            raise UsageError(f"--{name.replace('_', '-')} needs a live job, not a core.")
    for name in ("via", "timeout") if arguments.nodes is None and not is_relay else ():
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name} needs --nodes.")
    if arguments.output == "-" and arguments.nodes is None and os.isatty(1):
        raise UsageError(
            "-o - would write a trace to the terminal.", "Redirect it, or name a file."
        )


def _examine_cores(arguments: argparse.Namespace) -> int:
    from futextrace.monitor import post_mortem
    from futextrace.record.cores import read_cores

    recordings = read_cores(arguments.core, arguments.exe, shared.code_of(arguments))
    writer, problems = None, list[str]()
    if arguments.output:
        events, writer = post_mortem.events_to_save(recordings), _open_writer(arguments)
        try:
            writer.write(events)
        finally:
            writer.close()
        problems = list(writer.recording().problems)
    for problem in problems:
        say(problem)
    saved = str(writer.path) if writer and writer.path else None
    return _report(post_mortem.judge(recordings), arguments, writer, saved) or int(bool(problems))


def _examine_job(arguments: argparse.Namespace) -> int:
    recorder, snapshot = _look(arguments)
    for problem in recorder.trace_problems:
        say(problem)
    if recorder.write_error:
        say(str(recorder.write_error))
    status = _report(snapshot, arguments, recorder.writer, recorder.saved)
    return status or int(recorder.write_error is not None)


def _relay(arguments: argparse.Namespace) -> int:
    from futextrace.monitor.cluster import relay
    from futextrace.trace.memory import MemoryWriter

    deadline = time.monotonic() + (arguments.timeout or 0) + _STAY_BEYOND

    def stay(recorder: Recorder, interrupted: Callable[[], bool]) -> None:
        def is_over() -> bool:
            return relay.is_released() or interrupted() or time.monotonic() > deadline

        _write_bytes([relay.stage_line("looked")])
        while not (is_over() or recorder.ended):
            recorder.look(1.0, is_over)

    writer = _look(arguments, stay)[0].writer
    assert isinstance(writer, MemoryWriter)
    _write_bytes([*relay.data_lines(b"".join(writer.blocks())), relay.stage_line("finished")])
    return 0


def _look(
    arguments: argparse.Namespace,
    stay: Callable[[Recorder, Callable[[], bool]], None] | None = None,
) -> tuple[Recorder, Snapshot]:
    from futextrace.cli.status_line import showing_progress
    from futextrace.monitor.interrupts import Interrupts
    from futextrace.monitor.recorder import Recorder
    from futextrace.monitor.why_loop import examine
    from futextrace.record.job import Job
    from futextrace.record.session import Options

    job = Job.named(arguments.job)
    interrupts = Interrupts()
    writer = _open_writer(arguments)
    options = Options(
        "ptrace",
        may_stop=not arguments.no_stop,
        hang_after=arguments.hang_after,
        progress=arguments.progress,
        code=shared.code_of(arguments),
        save_source=arguments.save_source,
    )
    with Recorder(job, writer, options) as recorder, showing_progress():
        snapshot = examine(recorder, arguments.window, arguments.hang_after, interrupts.any, stay)
    return recorder, snapshot


def _open_writer(arguments: argparse.Namespace) -> Writer:
    from futextrace.monitor.recorder import open_writer

    return open_writer(None if arguments.output == "-" else arguments.output, force=arguments.force)


def _report(
    snapshot: Snapshot, arguments: argparse.Namespace, writer: Writer | None, saved: str | None
) -> int:
    piped = arguments.output == "-"
    print_report(snapshot, arguments, saved=saved, on_stderr=piped)
    if piped:
        from futextrace.trace.memory import MemoryWriter

        assert isinstance(writer, MemoryWriter)
        _write_bytes(writer.blocks())
    return exit_status(snapshot)


def _write_bytes(blocks: Iterable[bytes]) -> None:
    """A line at a time, so that nothing else that shares the pipe can cut one in two."""
    try:
        if sys.stdout is None:  # then descriptor 1 may be any file that was opened since
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        for block in blocks:
            view = memoryview(block)
            while view:
                view = view[os.write(1, view) :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FutextraceError(f"Cannot write the trace: {error.strerror}.") from error
