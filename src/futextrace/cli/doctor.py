"""`futextrace doctor`: what works on this machine, and what mends the rest."""

from __future__ import annotations

import argparse
import ctypes
import os
import platform
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable

from futextrace import __version__
from futextrace.cli.output import columns, write
from futextrace.model.errors import FutextraceError

_SUDO_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "check what works on this machine, and say how to mend the rest"
    subparsers.add_parser("doctor", help=summary, description=summary)


def run(arguments: argparse.Namespace) -> int:
    """Fails only if no job could be read at all: the rest is optional."""
    write(f"futextrace {__version__}, Python {platform.python_version()}\n", sys.stdout)
    status = 0
    for title, check, essential in _CHECKS:
        try:
            mark, lines = "ok", [check()]
        except FutextraceError as error:
            mark, lines = "no", [error.cause, error.remedy]
        except Exception as error:
            mark, lines = "no", [f"{type(error).__name__}: {error}"]
        status |= essential and mark == "no"
        head = f"{mark}  {title:<16}"
        width = max(40, (columns(sys.stdout) or 1000) - len(head))
        wrapped = [
            part
            for line in lines
            for part in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        ]
        write(head + f"\n{' ' * len(head)}".join(wrapped) + "\n", sys.stdout)
    return status


def _platform() -> str:
    from futextrace.tracee import arch, procfs

    name = arch.current().name
    if not os.path.exists(f"/proc/self/task/{os.getpid()}"):
        raise FutextraceError(
            "/proc is missing, or belongs to another pid namespace.",
            "Mount this namespace's: mount -t proc proc /proc",
        )
    procfs.read_stat(os.getpid())
    return f"Linux {platform.release()} on {name}"


def _stacks() -> str:
    """Read a real child as `why` would."""
    import subprocess

    from futextrace.model.events import BlindSpot, ProcessSample
    from futextrace.record.sampler import Sampler
    from futextrace.tracee.stacks import libdw_problem

    command = [sys.executable, "-IS", "-c", "print(flush=True); input()"]
    pipe, sampler = subprocess.PIPE, Sampler(may_stop=False)
    problems = []
    wanted = {True} if libdw_problem() else {True, False}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        try:
            assert child.stdout
            child.stdout.readline()
            for _ in range(20):
                events = sampler.round(time.monotonic(), [child.pid], peers=False)
                problems += [event.text for event in events if isinstance(event, BlindSpot)]
                samples = [event for event in events if isinstance(event, ProcessSample)]
                kinds = {frame.python for each in samples for frame in each.threads[0].stack}
                if problems or kinds >= wanted:
                    break
                time.sleep(0.1)
            else:
                problems.append("A child process's stack could not be read.")
        finally:
            sampler.close()
            child.kill()
    if problems:
        raise FutextraceError(" ".join(problems))
    return f"read the {'native and ' * (False in wanted)}Python frames of a child process"


def _libdw() -> str:
    from futextrace.tracee.stacks import libdw_problem

    if problem := libdw_problem():
        raise FutextraceError(problem)
    return "native stacks can be unwound"


def _ptrace_rights() -> str:
    from futextrace.record import rights

    scope = rights.yama_scope()
    if rights.has_ptrace_capability() and scope < 3:
        return "can read any process"
    if scope:
        raise FutextraceError(
            "Jobs that are already running cannot be read.", rights.ptrace_remedy(os.getpid())
        )
    return "can read your own processes; for other users', use sudo"


def _probes() -> str:
    from futextrace.record.ebpf import support
    from futextrace.record.ebpf.probes import Probes

    if problems := support.problems():
        raise FutextraceError(
            " ".join(
                ["`record` falls back to ptrace, with no history."] + [p.cause for p in problems]
            ),
            " ".join(problem.remedy for problem in problems),
        )
    probes = Probes()
    probes.close()
    source = probes.traffic_source
    return "loaded and attached; " + (
        f"socket traffic comes from {source}" if source else "this kernel shows no socket traffic"
    )


def _sockets() -> str:
    import socket

    from futextrace.tracee.descriptors import read_files
    from futextrace.tracee.live import live_process
    from futextrace.tracee.sockets import SocketTables

    near, far = socket.socketpair()
    with near, far:
        near.send(b"four")
        process = live_process(os.getpid())
        sockets = SocketTables().for_process(process, read_files(process))
        inode = os.fstat(far.fileno()).st_ino
    if not any(each.inode == inode and each.unread == 4 and each.peer_inode for each in sockets):
        raise FutextraceError(
            "The kernel does not say where sockets lead, or what they hold.",
            "sudo modprobe -a tcp_diag udp_diag unix_diag",
        )
    return "peers and queues are visible"


def _gpus() -> str:
    from futextrace.model.events import BlindSpot
    from futextrace.model.gpu import GpuSample
    from futextrace.record.nvml import GpuWatcher

    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "no NVIDIA driver here, and none is needed"
    watcher = GpuWatcher()
    try:
        while True:  # it gives up by itself
            for event in watcher.poll(time.monotonic()):
                if isinstance(event, GpuSample):
                    return ", ".join(device.name for device in event.devices) or "none found"
                if isinstance(event, BlindSpot):
                    raise FutextraceError(event.text, "Check that `nvidia-smi` works.")
            time.sleep(0.1)
    finally:
        watcher.close()


def _sudo_path() -> str:
    if found := shutil.which("futextrace", path=_SUDO_PATH):
        return f"`sudo futextrace` finds {found}"
    ours = os.path.abspath(sys.argv[0])
    if os.path.basename(ours) != "futextrace":  # python -m futextrace
        ours = os.path.join(sys.prefix, "bin", "futextrace")
    raise FutextraceError(
        "`sudo futextrace` will not be found, because sudo resets PATH.",
        f"sudo ln -s {shlex.quote(ours)} /usr/local/bin/",
    )


_CHECKS: tuple[tuple[str, Callable[[], str], bool], ...] = (
    ("platform", _platform, True),
    ("stacks", _stacks, True),
    ("libdw", _libdw, False),
    ("ptrace", _ptrace_rights, False),
    ("eBPF probes", _probes, False),
    ("sockets", _sockets, False),
    ("GPUs", _gpus, False),
    ("sudo", _sudo_path, False),
)
