"""The command line. Subcommands import what they need only when they run."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from futextrace import __version__
from futextrace.cli.output import say
from futextrace.model.errors import FutextraceError

# Modules of this package, each with add_parser(subparsers) and run(arguments) -> exit status.
COMMANDS = (
    "why",
    "record",
    "watch",
    "live",
    "replay",
    "report",
    "export",
    "doctor",
    "demo",
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="futextrace",
        description="Tells you why a job hangs: who waits for whom, on what, with the evidence.",
        epilog="Exit status: 0 no hang, 3 hung, 1 futextrace failed, 2 bad usage.",
    )
    parser.add_argument("--version", action="version", version=f"futextrace {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="subcommand", metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"futextrace.cli.{name}")
        module.add_parser(subparsers)
        subparsers.choices[name].set_defaults(run=module.run)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    parser = make_parser()
    arguments = parser.parse_args(words)
    if arguments.subcommand is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = arguments.run(arguments)
        return status
    except FutextraceError as error:
        say(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
        return 128 + signal.SIGPIPE
    except MemoryError:
        pass  # the message needs memory too, which the traceback holds until this block ends
    gc.collect()
    say(
        "Out of memory: the input unpacks to more than this process may use."
        " Give fewer files at once, or raise the limit (ulimit -v, or the job's)."
    )
    return 1
