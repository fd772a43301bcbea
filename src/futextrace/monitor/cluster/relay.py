"""What passes between `why --nodes` and the `why` that it starts on each node.

Some prefixes hand the command to a shell and some do not, so the request is one word that no shell
acts on. The answer is marked lines of ASCII, which survive banners, labels and terminals. A node
that is sent one line goes on looking until it is sent another, so that all are seen at one moment.
"""

import base64
import binascii
import contextlib
import fcntl
import os
import re
import select
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

Stage = Literal["started", "looked", "finished"]

FLAG = "--relay"
LINE = b"\n"
_WORD = b"futextrace-relay"
_STAGE = re.compile(_WORD + rb" (started|looked|finished) ([0-9]{1,10}\.[0-9]{6}) ;")
_DATA = re.compile(_WORD + rb" data ([A-Za-z0-9+/=]+) ;")
_BYTES_A_LINE = 720  # srun cuts lines at 1,024 characters, and may put a label between the parts


def request(words: Sequence[str]) -> str:
    quoted = (quote(os.fsencode(word), safe=":/=").replace("~", "%7E") for word in words)
    return f"{FLAG}={','.join(quoted)}"


def words_of(value: str) -> list[str]:
    return [os.fsdecode(unquote_to_bytes(word)) for word in value.split(",")]


def stage_line(stage: Stage) -> bytes:
    """It carries the node's clock, which need not agree with any other."""
    return b"%b %b %.6f ;\n" % (_WORD, stage.encode(), time.monotonic())


def data_lines(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _BYTES_A_LINE):
        yield b"%b data %b ;\n" % (_WORD, base64.b64encode(data[start : start + _BYTES_A_LINE]))


def is_released() -> bool:
    """Also if no line came at all: the prefix passes no input on, or holds the output back."""
    waiting = select.poll()
    waiting.register(0, select.POLLRDHUP)
    try:
        unread = int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return True
    return unread != len(LINE) or bool(waiting.poll(0))


def parse(line: bytes) -> tuple[str, float] | bytes | None:
    """A stage and the node's time, or a piece of the trace, or None for any other output."""
    if found := _DATA.search(line):
        with contextlib.suppress(binascii.Error):
            return base64.b64decode(found[1])
    found = _STAGE.search(line)
    return (found[1].decode(), float(found[2])) if found else None
