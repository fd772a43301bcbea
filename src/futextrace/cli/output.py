"""Results go to standard output; progress and warnings go to standard error."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING, TextIO

from futextrace.model.errors import FutextraceError

if TYPE_CHECKING:
    from futextrace.model.snapshot import Snapshot

HUNG = 3


def say(text: str) -> None:
    """One line on standard error. A closed terminal must not end a recording."""
    from futextrace.render.safe import plain

    with contextlib.suppress(OSError):
        write(f"futextrace: {plain(text)}\n", sys.stderr)


def write(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # What is left in the buffer would fail again as Python exits.
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, stream.fileno())
        os.close(null)
        if not isinstance(error, BrokenPipeError):  # a reader may stop when it has seen enough
            raise


def columns(stream: TextIO | None) -> int | None:
    """The width of the terminal, or None if it is not one."""
    try:
        return (os.get_terminal_size(stream.fileno()).columns or 80) if stream else None
    except (OSError, ValueError):
        return None


def exit_status(snapshot: Snapshot) -> int:
    return HUNG if snapshot.verdict == "hung" else int(snapshot.denied)


def print_report(
    snapshot: Snapshot,
    arguments: argparse.Namespace,
    *,
    saved: str | None = None,
    on_stderr: bool = False,
) -> None:
    stream = sys.stderr if on_stderr else sys.stdout
    if arguments.json:
        from futextrace.render.json import render_json

        text = render_json(snapshot)
    elif arguments.markdown:
        from futextrace.render.markdown import render_markdown

        text = render_markdown(snapshot, verbose=arguments.verbose)
    else:
        from futextrace.render.text import render_text

        width = min(max(columns(stream) or 100, 60), 140)
        encoding = stream.encoding if stream else None
        text = render_text(
            snapshot, verbose=arguments.verbose, width=width, saved=saved, encoding=encoding
        )
    if saved and (arguments.json or arguments.markdown):
        say(f"saved {saved}")
    try:
        write(text.rstrip("\n") + "\n", stream)
    except OSError as error:
        raise FutextraceError(f"Cannot write the report: {error.strerror}.") from error
