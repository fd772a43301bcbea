"""Rewrites recordings: takes the recording machine out of them, or renames the user's code."""

import functools
import itertools
import re
import socket
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from futextrace.api import Job, events, open_job
from futextrace.model.plumbing import is_plumbing
from futextrace.trace.memory import MemoryWriter
from futextrace.trace.writer import TraceWriter
from tests.support.jobs import BUILT, CACHE, PROGRAMS, ROOT

HOST = "host"
# The job's own code is under these two, and what it has installed is under /opt or /usr.
JOB, SCRATCH = "/job", "/scratch"


def map_strings(value, change):
    """A copy of an event with `change` applied to every string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(map_strings(each, change) for each in value)
    if isinstance(value, dict):
        return {key: map_strings(each, change) for key, each in value.items()}
    if isinstance(value, msgspec.Struct):
        return type(value)(*(map_strings(each, change) for each in msgspec.structs.astuple(value)))
    return value


def scrubber(scratch):
    """Replaces this machine's name and folders. What follows a folder's name is kept."""
    places = (
        (scratch, "", SCRATCH),
        (PROGRAMS, "", JOB),
        (BUILT / "nameless-libc", r"/\w+", "/opt/libc/lib"),
        (BUILT, r"(/cython)?/\w+", f"{JOB}/build"),
        (Path(sys.prefix), "", "/opt/venv"),
        (CACHE, "", "/opt"),
        (ROOT, "", "/opt/futextrace"),
        (Path.home() / ".pyenv/versions", "", "/opt/pythons"),
        (Path.home(), "", "/opt/home"),
        (Path("/tmp"), r"/python-build[.\d]+", "/usr/src"),  # in the debug information of pyenv's
        (Path("/project"), "/build", "/usr/src"),  # and in that of uvloop's wheel
        (Path("/tmp"), "", SCRATCH),
    )
    rules = [
        (re.compile(rf"(?<![\w.-]){re.escape(str(form))}{tail}(?![\w-])"), name)
        for folder, tail, name in places
        for form in dict.fromkeys((folder, folder.resolve()))
        if str(form) not in ("/", "/usr")
    ]
    for name in dict.fromkeys((socket.gethostname(), socket.gethostname().partition(".")[0])):
        rules.append((re.compile(rf"(?<![A-Za-z0-9_]){re.escape(name)}(?![A-Za-z0-9_])"), HOST))

    @functools.cache
    def change(text):
        for pattern, replacement in rules:
            text = pattern.sub(replacement, text)
        return text

    return change


def scrub(source, destination, scratch):
    """Copy a trace, without the machine. It is written as one piece, which compresses best."""
    change = scrubber(scratch)
    (recording,) = open_job(source).recordings
    writer = TraceWriter(destination, force=True)
    for event in recording.events():
        event = map_strings(event, change)
        if isinstance(event, events.Started):
            event = replace(event, boot_id=f"boot-of-{event.host}")
        writer.write([event])
    writer.close()


# Names that suggest what a function does, and would mislead whatever went by them.
MISLEADING = (
    *("run_nonstop", "shutdown", "sleep_x", "serve_forever", "stop", "heartbeat", "wait_for_ever"),
    *("close", "worker", "join_all", "poll", "cleanup", "idle_loop", "terminate", "accept_loop"),
    *("watchdog", "run_pool", "main_loop", "flush", "monitor", "save_checkpoint", "at_exit"),
)
_PART = re.compile(r"(?<![\w<])(?!__\w+__\b|_omp_fn\b|main\b)[A-Za-z_]\w*(?![\w>])")
_NATIVE_NAME = re.compile(r"[A-Za-z]\w*(::\w+)*")


def renamed(job, shift=0):
    """The job with other names for its own functions and threads. Distinct names stay distinct."""
    start = shift % len(MISLEADING)
    pool = MISLEADING[start:] + MISLEADING[:start]
    fresh = (f"{name}_{lap}" if lap else name for lap in itertools.count() for name in pool)
    new_name = functools.cache(lambda old: next(fresh))
    recordings = []
    for recording in job.recordings:
        past = list(recording.events())
        writer = MemoryWriter(None)
        writer.write(map(_renamer(past, new_name), past))
        recordings.append(writer.recording())
        recordings[-1].offset = recording.offset
    return Job(recordings)


def _renamer(past, new_name):
    own = (f"{JOB}/", f"{SCRATCH}/")
    paths = (e.executable or "" for e in past if isinstance(e, events.ProcessInfo))
    programs = {path.rpartition("/")[2] for path in paths if path.startswith(own)}

    def new_parts(name):
        return _PART.sub(lambda part: new_name(part[0]), name)

    @functools.cache
    def frame(old):
        if old.python and (old.file or "").startswith(own):
            return replace(old, function=new_parts(old.function))
        if old.module in programs and not is_plumbing(old):
            name, dot, suffix = old.function.partition(".")  # the compiler's: ._omp_fn.0
            if _NATIVE_NAME.fullmatch(name):
                return replace(old, function=new_parts(name) + dot + suffix)
        return old

    def thread(old, pid):
        stack, name = tuple(map(frame, old.stack)), old.name
        if stack != old.stack and old.tid != pid:
            # Those of the standard library have capitals, and may end in their target's name.
            name = re.sub(r"^[a-z_]+$|(?<=\()\w+(?=\))", lambda part: new_name(part[0]), name)
        return replace(old, stack=stack, name=name)

    def event(old):
        if isinstance(old, events.ProcessSample):
            tasks = tuple(replace(each, stack=tuple(map(frame, each.stack))) for each in old.tasks)
            threads = tuple(thread(each, old.pid) for each in old.threads)
            return replace(old, threads=threads, tasks=tasks)
        if isinstance(old, events.RunningStack):
            return replace(old, stack=tuple(map(frame, old.stack)))
        return old

    return event
