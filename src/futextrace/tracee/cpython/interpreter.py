"""One look at a process's interpreters: their threads and modules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from futextrace.tracee.cpython.frames import PythonFrame, read_frames
from futextrace.tracee.cpython.gil import find_gil
from futextrace.tracee.cpython.heap import Heap
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.runtime import Runtime
from futextrace.tracee.process import Process

_MAX_INTERPRETERS = 64
_MAX_THREADS = 20_000
_SEARCH = sorted(range(-128, 256, 8), key=abs)
# Where a pthread_t keeps its tid: glibc on x86-64 and aarch64, then musl on the same.
_PTHREAD_TIDS = (720, 208, 48, 32)


@dataclass(eq=False)
class PythonThread:
    state: int  # the address of its PyThreadState
    interpreter: int
    ident: int  # its pthread_t, which is what threading.get_ident() returns
    tid: int | None  # as the recorder sees it; None if it has exited or did not survive a fork
    frames: list[PythonFrame]  # innermost first

    def find(self, module: str, *functions: str) -> PythonFrame | None:
        """Its innermost frame in one of these functions."""
        return next((frame for frame in self.frames if frame.is_in(module, *functions)), None)

    @cached_property
    def context_managers(self) -> list[tuple[PythonFrame, Object]]:
        return [(frame, each) for frame in self.frames for each in frame.context_managers()]


class Interpreter:
    """The main interpreter's modules, and the threads of subinterpreters too."""

    def __init__(self, process: Process, runtime: Runtime) -> None:
        self.process = process
        self.runtime = runtime
        self.layout = layout = runtime.layout
        self.heap = Heap(process.memory, layout, runtime.caches)
        self._modules: dict[str, Object] = {}
        head = runtime.address + layout.runtime_interpreters
        self._interpreters = list(self._chain(head, layout.interpreter_next, _MAX_INTERPRETERS))
        self.states = [
            self._read_thread(interpreter, state)
            for interpreter in self._interpreters
            for state in self._chain(
                interpreter + layout.interpreter_threads, layout.thread_next, _MAX_THREADS
            )
        ]
        self.threads: dict[int, PythonThread] = {}
        for thread in self.states:  # newest first; a thread has one in each interpreter it entered
            known = self.threads.get(thread.tid or 0)
            if thread.tid and not (known and known.frames):
                self.threads[thread.tid] = thread

    def close(self) -> None:
        self.heap.close()

    def _chain(self, head: int, link: int, limit: int) -> Iterator[int]:
        seen: set[int] = set()
        address = self.heap.word(head)
        while address and address not in seen and len(seen) < limit:
            seen.add(address)
            yield address
            address = self.heap.word(address + link)

    def _read_thread(self, interpreter: int, state: int) -> PythonThread:
        ident = self.heap.word(state + self.layout.thread_ident)
        tid = self.tid_of_state(state)
        frames = read_frames(self.heap, state) if tid else []
        return PythonThread(state, interpreter, ident, tid, frames)

    def tid_of_state(self, state: int) -> int | None:
        layout = self.layout
        recorded = layout.thread_tid and self.heap.word(state + layout.thread_tid)
        if recorded in self.process.outer_tids:
            return self.process.outer_tids[recorded]
        tid = self.tid_of_ident(self.heap.word(state + layout.thread_ident))
        # A recorded tid is stale in the thread that forked. In any other, its thread has gone, and
        # a new one has been given the same stack, and with it the same pthread_t.
        return tid if not recorded or tid == self.process.pid else None

    def tid_of_ident(self, ident: int) -> int | None:
        """The live thread that a pthread_t names."""
        outer = self.process.outer_tids
        if self._tid_offset is None:
            return None
        return outer.get(self.heap.integer(ident + self._tid_offset))

    @cached_property
    def _tid_offset(self) -> int | None:
        heap, layout, outer = self.heap, self.layout, self.process.outer_tids
        idents = [
            heap.word(state + layout.thread_ident)
            for interpreter in self._interpreters[-1:]
            for state in self._chain(
                interpreter + layout.interpreter_threads, layout.thread_next, 64
            )
        ]
        for offset in _PTHREAD_TIDS:
            if any(heap.integer(ident + offset) in outer for ident in idents):
                return offset
        return None

    @property
    def finalizer(self) -> int:
        """The state of the thread that shuts the interpreter down, once no other may run."""
        return self.heap.word(self.runtime.address + self.layout.runtime_finalizing)

    @cached_property
    def gils(self) -> dict[int, int]:
        """Interpreter -> the address of its GIL."""
        found = {each: find_gil(self.heap, self.runtime, each) for each in self._interpreters}
        return {interpreter: gil for interpreter, gil in found.items() if gil}

    @cached_property
    def modules(self) -> Object:
        """`sys.modules`."""
        if not self._interpreters:
            return Object(self.heap, 0)
        main, known = self._interpreters[-1], self.runtime.module_tables
        if main not in known:
            for shift in _SEARCH:
                place = main + self.layout.interpreter_modules + shift
                if Object(self.heap, self.heap.word(place)).get_early("sys").is_a("module"):
                    known[main] = place
                    break
        return Object(self.heap, self.heap.word(known[main]) if main in known else 0)

    def module(self, name: str) -> Object:
        if name not in self._modules:
            self._modules[name] = self.modules.get_early(name)
        return self._modules[name]
