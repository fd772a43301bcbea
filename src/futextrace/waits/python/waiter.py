"""What the Python decoders are given: a thread, its frames, and the primitive that it sleeps in."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from futextrace.model.state import Nature, Owner, Wait
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.interpreter import Interpreter, PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import SIMPLE_QUEUE
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.python.names import is_library, name_of
from futextrace.waits.sample import Sample, SampledThread

LOCK, RLOCK = "_thread.lock", "_thread.RLock"
SEMLOCK = "_multiprocessing.SemLock"
_C_STACK = 3072  # enough to reach the C function that took the lock


@dataclass(eq=False)
class Waiter:
    os_thread: SampledThread
    interpreter: Interpreter
    thread: PythonThread

    @property
    def sample(self) -> Sample:
        return self.os_thread.sample

    @property
    def itself(self) -> Owner:
        return Owner(self.sample.process.pid, self.os_thread.tid)

    @property
    def is_main(self) -> bool:
        """Whether it is the main thread of the `python` program, not of one that embeds it."""
        program = self.sample.process.code_mappings[:1]
        is_python = any("python" in os.path.basename(each.path) for each in program)
        return is_python and self.os_thread.tid == self.sample.process.pid

    @property
    def nothing(self) -> Object:
        return Object(self.interpreter.heap, 0)

    @cached_property
    def library_frames(self) -> list[PythonFrame]:
        """The frames inside the program's innermost call into a library that is known here."""
        return list(takewhile(is_library, self.thread.frames))

    @property
    def caller(self) -> PythonFrame | None:
        """The frame that made that call, or the innermost one if there is no such call."""
        frames, depth = self.thread.frames, len(self.library_frames)
        return frames[depth] if depth < len(frames) else None

    def sleeps_in(self, frame: PythonFrame) -> bool:
        """Whether the frame itself called sleep(). On a busy machine it is often found awake."""
        below = self.os_thread.wait
        return frame is self.thread.frames[0] and (below is None or below.kind == "sleep")

    def inside(self, module: str, *functions: str) -> PythonFrame | None:
        return next((each for each in self.library_frames if each.is_in(module, *functions)), None)

    def receiver(self, module: str, *methods: str) -> Object:
        """`self` in the innermost such method that it waits in."""
        frame = self.inside(module, *methods)
        return frame.local("self") if frame else self.nothing

    @cached_property
    def futex(self) -> int | None:
        call = futex_call(self.os_thread)
        return call.address if call else None

    @cached_property
    def parked_on(self) -> int:
        """From 3.13 a thread sleeps on a semaphore of its own, beside the awaited address."""
        if self.futex is None or self.interpreter.layout.minor < 13:
            return 0
        return self.interpreter.heap.word(self.futex - 8)

    @cached_property
    def primitive(self) -> Object:
        """The lock, SimpleQueue or SemLock that it sleeps in."""
        if self.futex is None:
            return self.nothing
        if self.parked_on:
            found = Object(self.interpreter.heap, self.parked_on - self.interpreter.layout.head)
            if found.is_a(LOCK, RLOCK, SIMPLE_QUEUE):
                return found
        for candidate in self.objects_in_use():
            found = candidate.bound_self() or candidate
            if found.is_a(LOCK, RLOCK, SIMPLE_QUEUE, SEMLOCK) and found.word(0) == self.futex:
                return found
        return self.nothing

    def objects_in_use(self) -> Iterator[Object]:
        """Candidates for what the current call acts on. Many are stale, or no objects at all."""
        if not self._called_by_interpreter:
            return
        for frame in self.thread.frames[:1]:
            yield from frame.value_stack(24)
            yield from frame.locals().values()
        heap, call = self.interpreter.heap, self.os_thread.call
        try:
            size = len(heap.memory.read_some(call.sp, _C_STACK)) if call else 0
        except UnreadableMemory:
            size = 0
        for word in dict.fromkeys(heap.words(call.sp & ~7, size // 8) if call else ()):
            if word > 0xFFFF and not word & 7 and word < 1 << 56:
                yield Object(heap, word)

    @property
    def _called_by_interpreter(self) -> bool:
        """False for a futex that the layer below has placed in a mutex, a condvar and so on."""
        return self.os_thread.wait is not None and self.os_thread.wait.kind in (
            "futex",
            "semaphore",
        )

    @cached_property
    def condition(self) -> Object:
        """The threading.Condition whose notification it waits for."""
        frames = self.thread.frames
        if frames and frames[0].is_in("threading", "wait") and self.primitive:
            variables = frames[0].locals()
            if variables.get("waiter") == self.primitive:
                return variables.get("self", self.nothing)
        return self.nothing

    def label(self, noun: str, resource: Object) -> str:
        name = name_of(resource, self.thread.frames)
        return f"{noun} {name}" if name else f"{noun} at {resource.address:#x}"

    def key(self, resource: Object) -> str:
        return f"mem:{self.sample.process.pid}:{resource.address:#x}"

    def wait(self, kind: str, nature: Nature, resource: Object, label: str, **rest: Any) -> Wait:
        """A wait on an object, with the timeout that the kernel was given."""
        below = self.os_thread.wait
        rest.setdefault("timeout", below.timeout if below else None)
        return Wait(kind, nature, self.key(resource), label, **rest)

    def refine(self, **changes: Any) -> Wait | None:
        """What the layer below saw, with some things put more exactly."""
        return self.os_thread.wait and replace(self.os_thread.wait, **changes)

    def owner(self, ident: int | None) -> Owner:
        """The thread that a `threading.get_ident()` value names, or that it has gone."""
        tid = self.interpreter.tid_of_ident(ident) if ident else None
        return Owner(self.sample.process.pid, tid) if tid else Owner()

    def owner_of_thread(self, thread: Object) -> Owner:
        """The same for a threading.Thread, whose ident a newer thread may have been given."""
        tid = self.sample.process.outer_tids.get(thread.attr("_native_id").as_int() or 0)
        return Owner(self.sample.process.pid, tid) if tid else Owner()


def version_of(*values: object) -> int:
    """A wait's `version`, from values that change only when a new wait begins."""
    return zlib.crc32(repr(values).encode())


def any_of(owners: list[Owner]) -> tuple[Owner, ...]:
    """Those that are left, or one that says that all have gone."""
    return tuple(dict.fromkeys(each for each in owners if each.pid)) or (Owner(),)
