"""The probes for a library are compiled in the middle of a read, which has a deadline."""

import contextlib

from futextrace.record import deadline
from futextrace.record.ebpf import compiler


def test_a_slow_compiler_is_not_a_stuck_read(monkeypatch, tmp_path):
    worker = tmp_path / "worker.py"
    worker.write_text(
        "import marshal, sys, time; time.sleep(2.5); marshal.dump({'f': b''}, sys.stdout.buffer)"
    )
    monkeypatch.setattr(compiler, "_WORKER", worker)
    monkeypatch.setattr(compiler, "find_bcc", str)
    monkeypatch.setattr(deadline, "_PATIENCE", 1.0)
    compiled = {}
    with contextlib.closing(deadline.Deadline()) as limit:
        assert limit.run(lambda: compiled.update(compiler.compile_source("gpu.c", {})))
    assert compiled == {"f": b""}
