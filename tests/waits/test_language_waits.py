"""What the decoders make of each of Rust's and C++20's waits."""

import shutil

import pytest

from futextrace.model.state import Owner
from tests.support import native
from tests.support.sampling import sample_until


def waits_once(job, kinds):
    """By thread name, once each of these threads is in its kind of wait."""

    def by_name(sample):
        return {t.name: t.wait for t in sample.threads if t.wait and t.name in kinds}

    def all_there(sample):
        return {name: wait.kind for name, wait in by_name(sample).items()} == kinds

    return by_name(sample_until(job.pid, all_there, f"the waits {kinds}"))


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
@pytest.mark.parametrize("flags", [("-O",), ("-Copt-level=0",)], ids=["release", "debug"])
def test_rust(jobs, flags):
    job = jobs.start(native.build_rust("rust_waits.rs", flags), "every_kind")
    kinds = {
        "mutex": "rust-mutex",
        "reader": "rwlock-read",
        "writer": "rwlock-write",
        "condvar": "rust-condvar",
        "receiver": "rust-receive",
        "sender": "rust-send",
        "once": "once",
    }
    waits = waits_once(job, kinds)
    assert waits["reader"].key == waits["writer"].key
    assert waits["once"].owners == (Owner(job.pid, job.pid),)
    assert (waits["mutex"].owners, waits["mutex"].reachers) == ((), (job.pid,))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_rust_inlined_across_crates(jobs):
    flags = ("-Copt-level=z", "-Clto=fat", "-Cstrip=debuginfo")
    job = jobs.start(native.build_rust("rust_waits.rs", flags), "every_kind")
    kinds = {"receiver": "rust-receive", "sender": "rust-send", "once": "once"}
    waits = waits_once(job, kinds | {"rust_waits": "rust-park"})  # it parks inside the Once
    assert waits["once"].owners == (Owner(job.pid, job.pid),)


def test_cxx20(jobs):
    job = native.start(jobs, "cxx20_waits.cpp", "every_kind")
    kinds = {"latch": "std-latch", "barrier": "barrier", "semaphore": "semaphore"}
    waits = waits_once(job, kinds | {"atomic": "std-atomic"})
    assert waits["latch"].label.startswith("std::latch loaded")
