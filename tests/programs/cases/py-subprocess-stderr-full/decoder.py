"""Stands in for a media decoder: samples on stdout, chatter on stderr."""

import itertools
import sys


def print_decoder_warning(packet):
    print(
        f"packet {packet}: timestamp out of order, resynchronising stream",
        file=sys.stderr,
        flush=True,
    )


for packet in itertools.count():
    sys.stdout.buffer.write(bytes(4096))
    sys.stdout.buffer.flush()
    print_decoder_warning(packet)
