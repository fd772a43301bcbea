"""Reads a test program's stacks directly, below the sampler."""

import shutil

from futextrace.tracee import procfs
from futextrace.tracee.live import live_process
from futextrace.tracee.stacks import NativeStacks
from tests.support.jobs import build, wait_until


def opened(pid):
    process = live_process(pid)
    process.refresh()
    return process


def thread_named(pid, name):
    def find():
        return [tid for tid in procfs.list_tids(pid) if procfs.read_stat(pid, tid).name == name]

    return wait_until(find, f"a thread named {name}")[0]


def blocked_frames(pid, tid, *calls):
    """The thread's frames, once it is in one of the system calls."""

    def blocked():
        call = procfs.read_syscall(pid, tid)
        return call if call and call.name in calls else None

    call = wait_until(blocked, f"{tid} to block in {calls}")
    return opened(pid).part(NativeStacks).read(tid, call, may_stop=False)


def names(frames):
    return [native.frame.function for native in frames]


def plugin(folder, entry="plugin_entry", *flags):
    """A copy of the library that deadlocks, which a test may alter."""
    built = build("stacks/plugin.c", "-shared", "-fPIC", f"-DENTRY={entry}", *flags)
    return shutil.copy(built, folder / f"lib{entry}.so")
