"""Damages a real core in place, and drives the reader, the decoders and the reports with it.

    ./dev isolated python -m tests.fuzz.cores CORE SECONDS [FIRST_SEED]

Most of a core is never looked at, so changes go where a clean run has read: headers, notes,
stacks, locks and the interpreter's objects. The command works on a copy.
"""

import contextlib
import itertools
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from unittest import mock

from futextrace import api
from futextrace.model.errors import CoreError
from futextrace.model.events import BlindSpot
from futextrace.monitor import post_mortem
from futextrace.record.cores import read_cores
from futextrace.tracee.core_file import CoreFile

_EDGES = (0, 1, 2, 0xFFFF, 1 << 22, (1 << 31) - 1, 1 << 31, (1 << 63) - 1, 1 << 63, (1 << 64) - 1)
_STRUCTURE = 40  # about how many of the first reads are of headers and notes


def exercise(path):
    """The verdict, or "refused". Raises only if futextrace has a bug."""
    try:
        recordings = read_cores([str(path)])
    except CoreError:
        return "refused"
    # The reader turns a decoder's crash into a blind spot, which must not hide it from the fuzzer.
    spots = [each.text for each in recordings[0] if isinstance(each, BlindSpot)]
    crashes = [text for text in spots if ": could not read " in text]
    assert not crashes, crashes
    snapshot = post_mortem.judge(recordings)
    for render in api.render_text, api.render_markdown:
        assert not set(render(snapshot, verbose=True)) & set("\x1b\x9b\r\u202e")
    assert api.render_json(snapshot).isascii()
    return snapshot.verdict


def places_read(path):
    """The offset and size of each part that a clean run reads, in order."""
    with mock.patch.object(CoreFile, "read", autospec=True, side_effect=CoreFile.read) as read:
        exercise(path)
    return list(dict.fromkeys(call.args[1:] for call in read.call_args_list if call.args[2] > 0))


@contextlib.contextmanager
def damaged(path, places, seed):
    choices, undo = random.Random(seed), []
    pool = places[:_STRUCTURE] if seed % 2 else places
    with open(path, "r+b", buffering=0) as file:
        fd = file.fileno()

        def somewhere():
            offset, size = choices.choice(pool)
            return offset + (choices.randrange(size) & ~3)

        try:
            for _ in range(choices.choice((1, 4, 16, 64))):
                at, width = somewhere(), choices.choice((1, 4, 8))
                old = os.pread(fd, width, at)
                near = int.from_bytes(old, "little") + choices.choice((-4096, -8, -1, 1, 8, 4096))
                other = int.from_bytes(os.pread(fd, 8, somewhere()), "little")
                value = choices.choice(
                    (choices.choice(_EDGES), choices.getrandbits(64), near, other)
                )
                undo.append((old, at))
                os.pwrite(fd, (value % (1 << 64)).to_bytes(8, "little")[: len(old)], at)
            yield
        finally:
            for old, at in reversed(undo):
                os.pwrite(fd, old, at)


def main(core, seconds, first="0"):
    outcomes, slowest, end = Counter(), 0.0, time.monotonic() + float(seconds)
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(core, folder)
        places = places_read(path)
        for seed in itertools.takewhile(
            lambda _: time.monotonic() < end, itertools.count(int(first))
        ):
            began = time.process_time()
            try:
                with damaged(path, places, seed):
                    outcomes[exercise(path)] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(f"seed {seed}: {error!r}"[:400])
            slowest = max(slowest, time.process_time() - began)
    print(dict(outcomes), f"the slowest took {slowest:.1f} s of CPU")
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
