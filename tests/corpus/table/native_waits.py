"""Rust, C++20, OpenMP's spinning waits, file servers and terminals."""

import shutil
import subprocess
import sys

from tests.corpus.scenario import (
    ABANDONED,
    BLOCKED,
    DEADLOCK,
    QUIET,
    Answer,
    Scenario,
    healthy,
    hung,
)
from tests.corpus.table.native import program
from tests.support import native
from tests.support.jobs import CACHE, PROGRAMS

INSTALLED = CACHE / "cases"  # by tests/corpus/needs.sh
ACTIVE = native.LLVM_OPENMP | {"OMP_WAIT_POLICY": "active", "KMP_BLOCKTIME": "infinite"}
MOUNT = r"/data set/shard\.bin on the fuse mount /.*/data set from storage:/sets"


def rust(scenario):
    return lambda take: take.look(take.start(native.build_rust("rust_waits.rs"), scenario))


def rayon(scenario):
    def run(take):
        folder = shutil.copytree(PROGRAMS / "native/rayon", take.folder / "rayon")
        crates = INSTALLED / "crates/usr/share/cargo/registry"
        settings = ('source.crates-io.replace-with="debian"', f'source.debian.directory="{crates}"')
        flags = [f"--config={setting}" for setting in settings]
        target = CACHE / "built/rayon"
        command = ["cargo", "build", "--release", "--offline", "--target-dir", target, *flags]
        subprocess.run(command, cwd=folder, check=True)
        take.look(take.start(shutil.copy(target / "release/job", take.folder), scenario))

    return run


def python(scenario):
    script = PROGRAMS / "python/stuck_outside.py"
    env = {"PYTHONPATH": str(INSTALLED / "polars/site-packages")}
    return lambda take: take.look(take.start(sys.executable, script, scenario, env=env))


def openmp(scenario, env):
    return program("openmp.c", scenario, env=lambda: env)


def stalled(*culprits, **more):
    return Answer(["stalled"], [BLOCKED, ABANDONED], culprits, **more)


def scenarios():
    rows = {
        "rust_heap_mutex_order": (
            rust("heap_mutex_order"),
            hung(DEADLOCK, "rust_waits::transfer", advice="same order"),
        ),
        "ok-rust_slow_reader": (rust("slow_reader"), healthy()),
        "ok-rust_parked_service": (rust("parked_service"), healthy(QUIET)),
        "rayon_caller_holds_the_lock": (
            rayon("caller_holds_the_lock"),
            hung(DEADLOCK, "job::add_row", "job::sum_rows", edges=["rust-pool", "rust-mutex"]),
        ),
        "ok-rayon_idle": (rayon("idle"), healthy(QUIET)),
        "polars_after_fork": (
            python("polars_after_fork"),
            hung(ABANDONED, summary=["in summarise", "thread pool of polars"], advice="spawn"),
        ),
        "ok-queued_on_another_pool": (
            program("cxx20_waits.cpp", "queued_on_another_pool"),
            healthy(),
        ),
        "nested_critical": (
            openmp("nested_critical", {}),
            hung(DEADLOCK, "report_outlier", advice="no name share one lock"),
        ),
        "dead_read": (python("dead_read"), stalled("dead_read", says=[MOUNT])),
        "dead_page": (python("dead_page"), stalled("dead_page", says=[MOUNT, "page fault"])),
        "lonely_fifo": (python("lonely_fifo"), stalled("lonely_fifo", advice="FIFO")),
        "unanswered_prompt": (
            python("unanswered_prompt"),
            hung(DEADLOCK, "unanswered_prompt", edges=["prompt"], advice="answer the prompt"),
        ),
        "ok-attended_prompt": (python("attended_prompt"), healthy(QUIET)),
    }
    for name, (run, answer) in rows.items():
        yield Scenario(f"waits-{name}", run, answer, in_ci=name == "unanswered_prompt")
    spinning = {
        "llvm_nested_locks": (
            openmp("nested_locks", native.LLVM_OPENMP),
            hung(DEADLOCK, "take_both", confidence="proven", advice="same order"),
        ),
        "ok-llvm_contended_lock": (openmp("contended_lock", native.LLVM_OPENMP), healthy()),
        "spinning_barrier": (
            openmp("member_needs_masters_lock", ACTIVE),
            hung(DEADLOCK, "store_result", edges=["openmp-team"]),
        ),
    }
    for name, (run, answer) in spinning.items():
        yield Scenario(f"waits-{name}", run, answer, alone=True)
    counted_down = program("cxx20_waits.cpp", "latch_counted_down", seconds=5)
    yield Scenario(
        "waits-ok-latch_counted_down", counted_down, healthy(["running"]), {3: healthy()}
    )
    service = program("cxx20_waits.cpp", "stopped_by_sigwait", seconds=5)
    yield Scenario("waits-ok-stopped_by_sigwait", service, healthy(), {3: healthy()})
