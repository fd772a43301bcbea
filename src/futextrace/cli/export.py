"""`futextrace export`: traces in other tools' formats."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator

from futextrace.cli import arguments as shared
from futextrace.cli.output import columns, say
from futextrace.model.errors import FutextraceError, UsageError
from futextrace.render.exports import FORMATS

_BLOCK = 1 << 20
_PROBLEMS_SHOWN = 5


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "write traces in another tool's format"
    parser = subparsers.add_parser("export", help=summary, description=summary)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="traces, dumps, logs or folders of one job"
    )
    formats = "; ".join(f"{name}: {purpose}" for name, purpose in FORMATS.items())
    parser.add_argument("--format", required=True, choices=FORMATS, help=formats)
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="a new file, or - for standard output"
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    shared.add_code(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.api import Job
    from futextrace.cli.status_line import showing_progress
    from futextrace.diagnosis import with_code
    from futextrace.monitor.inputs import open_inputs

    with showing_progress():
        job = Job(with_code(open_inputs(arguments.files), shared.code_of(arguments)))
    if arguments.output != "-":
        with showing_progress():
            _save(job.export(arguments.format), arguments)
        say(f"saved {arguments.output}")
    else:
        # The export itself shows how far it is, and must not be drawn over.
        with contextlib.nullcontext() if columns(sys.stdout) else showing_progress():
            _print(job.export(arguments.format), arguments.format)
    problems = job.problems
    for problem in problems[:_PROBLEMS_SHOWN]:
        say(problem)
    if len(problems) > _PROBLEMS_SHOWN:
        say(f"and {len(problems) - _PROBLEMS_SHOWN:,} more problems with the traces")
    return 0


def _print(pieces: Iterable[bytes], format: str) -> None:
    if sys.stdout is None:
        raise FutextraceError("Cannot write the export: standard output is closed.", "Use -o FILE.")
    if format == "perfetto" and sys.stdout.isatty():
        raise UsageError("A Perfetto trace is binary.", "Name a file with -o, or use a pipe.")
    try:
        # Not through sys.stdout, whose buffer would fail once more as the program exits.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.writelines(pieces)
    except BrokenPipeError:
        pass  # a reader may stop when it has seen enough
    except OSError as error:
        raise FutextraceError(f"Cannot write the export: {error.strerror}.") from error


def _save(pieces: Iterable[bytes], arguments: argparse.Namespace) -> None:
    from futextrace.record.user import invoking_user
    from futextrace.trace.output import OutputFile

    with contextlib.suppress(OSError):
        if any(os.path.samefile(arguments.output, trace) for trace in arguments.files):
            raise UsageError(f"{arguments.output} is the trace itself.", "Name a new file with -o.")
    user = invoking_user()
    owner = (user.uid, user.gid) if user else None
    with OutputFile(arguments.output, force=arguments.force, owner=owner) as output:
        for block in _blocks(pieces):
            output.append(block)


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    block = bytearray()
    for piece in pieces:
        block += piece
        if len(block) >= _BLOCK:
            yield bytes(block)
            block.clear()
    yield bytes(block)
