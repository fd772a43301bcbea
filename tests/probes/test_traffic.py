import time

import pytest

from futextrace.model.events import Traffic
from tests.probes.watch import numbers

pytestmark = pytest.mark.ebpf

KINDS = ["tcp", "tcp6", "udp", "udp6", "unix", "unix-dgram", "unix-seqpacket"]


def assert_exact_counts(watch, kind):
    before = time.monotonic()
    job = watch.start("every_socket_call.c", kind)
    watch.until_exit(job)
    sender, receiver = (tuple(numbers(job.wait_for(role))) for role in ("sender", "receiver"))
    seen = watch.newest(Traffic, "tid", "inode", pid=job.pid)
    counts = {key: (e.sent, e.sends, e.received, e.receives) for key, e in seen.items()}
    assert counts == {sender: (127, 7, 0, 0), receiver: (0, 0, 127, 7)}
    assert before < seen[sender].last_sent < seen[receiver].last_received < time.monotonic()
    assert seen[sender].last_received is None and seen[receiver].last_sent is None


@pytest.mark.parametrize("kind", KINDS)
def test_every_call_is_counted_and_no_peek(watch, kind):
    assert_exact_counts(watch, kind)
