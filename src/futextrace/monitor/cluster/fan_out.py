"""Runs one command on every node at once, and gathers the answers under a deadline."""

import contextlib
import math
import os
import resource
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import Task, task_self
from ClusterShell.Worker.Exec import ExecClient, ExecWorker

from futextrace.model.errors import FutextraceError
from futextrace.monitor.cluster import relay
from futextrace.tracee import procfs

DELIVERY = 10.0  # seconds for the nodes to take their last look and send their traces
MOST_BYTES = 64 << 20  # of one node's output
UNREACHABLE = 255  # ssh's own status
_TICK = 0.1
_FILES_A_NODE = 3


@dataclass
class Answer:
    node: str
    stages: dict[str, float] = field(default_factory=dict)  # on the node's clock
    behind: float = math.inf  # add this to the node's clock to get ours
    trace: bytearray = field(default_factory=bytearray)
    errors: deque[bytes] = field(default_factory=lambda: deque(maxlen=3))  # its last words
    status: int | None = None  # None: it had not ended when it was given up
    received: int = 0


class _Client(ExecClient):  # type: ignore[misc]
    def _build_cmd(self) -> tuple[list[str], None]:
        # A list needs no local shell. `env` turns a missing program into a status.
        return ["env", "--", *self.command], None

    def _read(self, sname: str, size: int = 65536) -> bytes:
        data: bytes = super()._read(sname, size)
        self.worker.answer.received += len(data)
        # Output with no line ends would otherwise be kept, and searched again at every read.
        self.streams[sname].rbuf = self.streams[sname].rbuf[-size:]
        return data


class _Worker(ExecWorker):  # type: ignore[misc]
    SHELL_CLASS = _Client

    def __init__(self, answer: Answer, command: list[str], handler: EventHandler) -> None:
        super().__init__(answer.node, handler, command=command, stderr=True)
        self.answer = answer

    @property
    def pid(self) -> int | None:
        process = self._clients[0].popen
        return process.pid if process and process.returncode is None else None


class _Gathering(EventHandler):  # type: ignore[misc]
    def __init__(
        self,
        task: Task,
        commands: Callable[[str], Sequence[list[str]]],
        timeout: float,
        tell: Callable[[int], None],
    ) -> None:
        self._task, self._commands, self._tell = task, commands, tell
        self._timeout, self._deadline = timeout, math.inf
        self.interrupted = False
        self._released = False
        self._running: dict[str, _Worker] = {}
        self._untried: dict[str, list[list[str]]] = {}
        self.answers: dict[str, Answer] = {}

    def add(self, node: str) -> None:
        command = self._untried.setdefault(node, list(self._commands(node))).pop(0)
        self.answers[node] = Answer(node)
        self._running[node] = _Worker(self.answers[node], command, self)
        self._task.schedule(self._running[node])

    def ev_read(self, worker: _Worker, node: str, stream: str, line: bytes) -> None:
        answer, part = self.answers[node], relay.parse(line)
        if isinstance(part, bytes):
            answer.trace += part
        elif part:
            if not answer.stages and not self._released:
                worker.write(relay.LINE)
            answer.stages[part[0]] = part[1]
            answer.behind = min(answer.behind, time.monotonic() - part[1])
        elif line.strip() and (stream == "stderr" or not answer.errors or b"futextrace" in line):
            answer.errors.append(line[-300:])

    def ev_hup(self, _worker: _Worker, node: str, status: int) -> None:
        if self._running.pop(node, None) is None:
            return
        answer = self.answers[node]
        answer.status = status
        may_try = self._untried[node] and not self._released
        if may_try and not answer.stages and status not in (0, UNREACHABLE):
            self.add(node)

    def ev_timer(self, timer: Any) -> None:
        if self.interrupted:
            self.give_up(list(self._running))
        if self._deadline == math.inf:  # nothing is read until every command has been started
            self._deadline = time.monotonic() + self._timeout
        answers = [worker.answer for worker in self._running.values()]
        waiting = [answer for answer in answers if "looked" not in answer.stages]
        self._tell(len(self.answers) - len(waiting))
        late = time.monotonic() >= self._deadline
        if not self._released and (late or not waiting):
            self._released, self._deadline = True, time.monotonic() + DELIVERY
            self.give_up([answer.node for answer in waiting if not answer.stages])
            for worker in self._running.values():
                worker.write(relay.LINE)
                worker.set_write_eof()
        elif late or all("finished" in answer.stages for answer in answers):
            self.give_up(list(self._running))
        self.give_up([answer.node for answer in answers if answer.received > MOST_BYTES])
        if not self._running:
            timer.invalidate()

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def give_up(self, nodes: Sequence[str]) -> None:
        workers = [self._running.pop(node) for node in nodes if node in self._running]
        _end_trees([pid for worker in workers if (pid := worker.pid)])
        for worker in workers:
            worker.abort()


def gather(
    nodes: Sequence[str],
    commands: Callable[[str], Sequence[list[str]]],
    timeout: float,
    tell: Callable[[int], None],
) -> list[Answer]:
    """A node's `commands` are tried in turn until one starts futextrace there.

    `tell` is given the number of nodes that are no longer awaited.
    """
    _allow_files(_FILES_A_NODE * len(nodes) + 64)
    task = task_self()
    task.set_info("fanout", len(nodes))
    task.set_default("stdout_msgtree", False)
    task.set_default("stderr_msgtree", False)
    gathering = _Gathering(task, commands, timeout, tell)
    for node in nodes:
        gathering.add(node)
    task.timer(_TICK, gathering, interval=_TICK)
    # ClusterShell would kill each command, and leave behind whatever that had started.
    stops = (signal.SIGINT, signal.SIGTERM)
    before = {number: signal.signal(number, gathering.interrupt) for number in stops}
    try:
        task.resume()
    except OSError as error:
        cause = f"Cannot start a command for each of {len(nodes):,} nodes: {error.strerror}."
        raise FutextraceError(cause, "Raise this shell's limits, or name fewer nodes.") from error
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if gathering.interrupted:
        raise KeyboardInterrupt
    return list(gathering.answers.values())


def _allow_files(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise FutextraceError(
            f"So many nodes take {needed:,} open files, and {hard:,} are allowed.",
            "Raise `ulimit -Hn`, or name fewer nodes.",
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))


def _end_trees(roots: list[int]) -> None:
    """A prefix may be a script. SIGTERM comes first, so that srun can withdraw its step."""
    if not roots:
        return
    children = defaultdict(list)
    for pid, stat in procfs.read_all_stats().items():
        children[stat.parent].append(pid)
    doomed = list(roots)
    for pid in doomed:
        doomed += children[pid]
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + 0.5
    while time.monotonic() < deadline and not all(map(_has_ended, roots)):
        time.sleep(0.02)


def _has_ended(child: int) -> bool:
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
