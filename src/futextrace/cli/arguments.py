"""Arguments that several commands share."""

import argparse
import math
import os
import re
from typing import TYPE_CHECKING

from futextrace.model.errors import UsageError

if TYPE_CHECKING:
    from futextrace.monitor.options import RecordingOptions

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SMALLEST_TRACE = 64 << 10


def moment(text: str) -> float:
    """Seconds, from "90", "1.5m" or "2h"."""
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ms|s|m|h|d|)", text.strip())
    if not match or not math.isfinite(value := float(match[1]) * _SECONDS[match[2]]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30, 90s, 10m or 2h")
    return value


def duration(text: str) -> float:
    if (value := moment(text)) == 0:
        raise argparse.ArgumentTypeError("it must be longer than 0")
    return value


def size(text: str) -> int:
    """Bytes, from "500K", "100MB" or "1GiB"."""
    match = re.fullmatch(r"([0-9]{1,15}\.?[0-9]*) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500K, 100M or 1G")
    value = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    if value < _SMALLEST_TRACE:
        raise argparse.ArgumentTypeError("a trace needs at least 64K")
    return value


def file_name(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the file's name is empty")
    return text


def code_places(text: str) -> list[str]:
    """A bare name can be a package, a folder here, or both. Frames may spell a link either way."""
    is_name = all(part.isidentifier() for part in file_name(text).split("."))
    places = [text] if is_name else []
    if not is_name or os.path.exists(text):
        places += os.path.abspath(text), os.path.realpath(text)
    return [os.fsencode(place).decode(errors="replace") for place in places]


def add_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--code",
        action="append",
        type=code_places,
        default=[],
        metavar="PATH",
        help="count this folder or package as your code, even in site-packages; may be repeated",
    )


def code_of(arguments: argparse.Namespace) -> tuple[str, ...]:
    return tuple(dict.fromkeys(place for places in arguments.code for place in places))


def add_job(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "-p",
        "--job",
        action="append",
        required=required,
        metavar="JOB",
        help="a pid, a comma-separated list, a name (of a thread, executable or script),"
        " cgroup:PATH, slurm:JOBID, pbs:JOBID or lsf:JOBID, with its descendants; may be repeated",
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="the trace to write; {host} and {pid} are expanded"
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument(
        "--no-stop",
        action="store_true",
        help="never stop a thread, even for microseconds; spinning threads get no native stack",
    )
    add_hang_after(parser)
    add_code(parser)
    parser.add_argument(
        "--save-source",
        action="store_true",
        help="also store in the trace the lines of your code around where threads are",
    )
    add_progress(parser)


def add_progress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--progress",
        type=file_name,
        metavar="FILE",
        help="the job's own sign of life, such as its log: while FILE changes, elapsed time is no"
        " hang; once it has not for --hang-after, the job is hung",
    )


def add_hang_after(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hang-after",
        type=duration,
        metavar="S",
        help="count a stall that has lasted this long as a hang",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("auto", "ebpf", "ptrace"),
        default="auto",
        help="ebpf adds history and needs root; auto falls back to ptrace (default: auto)",
    )


def add_recording(parser: argparse.ArgumentParser) -> None:
    """What `record` and `live` share. Check the result with `check_recording`."""
    add_job(parser)
    parser.add_argument(
        "-a", "--all", action="store_true", help="every process in this pid namespace"
    )
    add_sampling(parser)
    add_backend(parser)
    parser.add_argument(
        "--keep", type=duration, metavar="DURATION", help="keep only the recent past, such as 10m"
    )
    parser.add_argument(
        "--max-size", type=size, metavar="SIZE", help="keep the trace below a size, such as 100M"
    )
    parser.add_argument(
        "--probe",
        action="append",
        choices=("condvar", "cuda-launch"),
        default=[],
        help="also trace condition variables, which proves lost wake-ups, or CUDA launches and"
        " queries; every such call in the job then costs a few microseconds more",
    )
    parser.add_argument(
        "--no-uprobes", action="store_true", help="put no breakpoints in the job's libraries"
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="-- CMD", help="start this as the job"
    )


def check_recording(arguments: argparse.Namespace) -> None:
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if sum(map(bool, (arguments.job, arguments.all, arguments.command))) != 1:
        raise UsageError("Name the job in exactly one way:", "-p JOB, -a or -- CMD.")
    if arguments.command and not arguments.command[0]:
        raise UsageError("The command's name is empty.")
    if arguments.probe and (arguments.no_uprobes or arguments.backend == "ptrace"):
        raise UsageError("--probe needs uprobes.", "Drop --no-uprobes or --backend ptrace.")


def recording_options(arguments: argparse.Namespace) -> "RecordingOptions":
    """From the arguments of `add_recording`."""
    from futextrace.monitor.options import RecordingOptions
    from futextrace.record.session import Options

    session = Options(
        backend=arguments.backend,
        may_stop=not arguments.no_stop,
        hang_after=arguments.hang_after,
        condvar="condvar" in arguments.probe,
        cuda_launch="cuda-launch" in arguments.probe,
        uprobes=not arguments.no_uprobes,
        progress=arguments.progress,
        code=code_of(arguments),
        save_source=arguments.save_source,
    )
    return RecordingOptions(
        selectors=tuple(arguments.job or ()),
        everything=arguments.all,
        command=tuple(arguments.command),
        session=session,
        output=arguments.output,
        force=arguments.force,
        keep=arguments.keep,
        max_size=arguments.max_size,
    )


def add_report(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the report as JSON")
    formats.add_argument("--markdown", action="store_true", help="print it for a bug report")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every thread and whole stacks"
    )
