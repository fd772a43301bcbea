import os
import pty

import pytest

from tests.support import native
from tests.support.healthy import assert_never_hung
from tests.support.jobs import wait_until


@pytest.mark.parametrize(
    ("source", "scenario"),
    [
        ("healthy.c", "condvar_pool"),
        ("healthy.c", "pool_until_signal"),
        ("healthy.c", "semaphore_pool"),
        ("healthy.c", "pipe_pool"),
        ("healthy.c", "leader_follower_pool"),
        ("healthy.c", "event_loops"),
        ("healthy.c", "prefork_with_file_lock"),
        ("openmp.c", "idle_team"),
    ],
)
def test_an_idle_pool(jobs, source, scenario):
    assert_never_hung(native.start(jobs, source, scenario))


@pytest.mark.parametrize(
    "command",
    [
        "healthy.c contention",
        "healthy.c spinlock_contention",
        "healthy.c malloc_contention",
        "healthy.c guarded_inversion 50",
        "healthy.c guarded_inversion 10000",
        "healthy.c slow_pipe_reader 20",
        "healthy.c slow_pipe_reader 10000",
        "healthy.c slow_socket_reader 500",
        "healthy.c join_of_computation",
        "healthy.c slow_once",
        "healthy.c locked_across_own_fork",
        "openmp.c uneven_team",
        "openmp.c team_after_fork",
        "libraries.c blas_after_fork",
    ],
)
def test_a_job_that_is_getting_on(jobs, command):
    assert_never_hung(native.start(jobs, *command.split()))


def test_a_shell_at_its_prompt(jobs):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "rb", buffering=0) as screen, open(terminal, "rb"):
        os.set_blocking(keyboard, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        command = ("setsid", "--ctty", "bash", "--norc", "-i")
        job = jobs.start(
            *command, ready=None, env={"PS1": "prompt"}, start_new_session=False, **streams
        )
        wait_until(lambda: b"prompt" in (screen.read(4096) or b""), "the prompt")
        assert_never_hung(job, verdicts=("idle",))


def test_a_script_that_waits_for_a_sleep(jobs):
    assert_never_hung(jobs.start("sh", "-c", "timeout 900 sleep 200 & echo ready; wait"))
