"""Holds a running thread just long enough to copy its registers and the top of its stack.

Three things keep that harmless:
- PTRACE_SEIZE sends no signal, so the thread goes on if futextrace is killed meanwhile.
- Nothing is waited for. wait() would take a child's exit status, and would take the signal of a
  thread that stopped on its way to a handler, which is then lost if futextrace dies.
- The tracer is a thread that ends at once. Only that releases a thread that never stopped
  (state D) or that died, since PTRACE_DETACH needs a stopped one.
"""

import contextlib
import ctypes
import errno
import gc
import os
import signal
import threading
import time

from msgspec import Struct

from futextrace.tracee import arch, procfs, registers
from futextrace.tracee.live_memory import IoVector

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_GENERAL_REGISTERS = 1
_EVENT_STOP = 128
_RED_ZONE = 128  # below the stack pointer, yet in use
_STACK_BYTES = 1 << 16
_SPIN_SECONDS = 50e-6
_PATIENCE = 0.25  # seconds; a thread must get a CPU before it can stop

# PyDLL keeps the GIL: getting it back from another thread could take milliseconds.
_libc = ctypes.PyDLL(None)
_libc.ptrace.restype = ctypes.c_long
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc.pread.restype = ctypes.c_ssize_t
_libc.pread.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long)
_libc.process_vm_readv.restype = ctypes.c_ssize_t
_libc.process_vm_readv.argtypes = (ctypes.c_int, *[ctypes.c_void_p] * 5)


class Capture(Struct, frozen=True):
    pc: int
    registers: dict[int, int]
    stack_start: int
    stack: bytes
    broke_a_call: bool  # the thread had just entered a call, which has now failed with EINTR
    cut_a_read_short: bool


def capture(pid: int, tid: int) -> Capture | None:
    """None if the thread is no longer running, cannot be traced, or does not stop in time."""
    hold = _Hold(pid, tid)
    tracer = threading.Thread(target=hold.run, name="futextrace-tracer")
    # Neither Ctrl-Z, a signal handler nor a garbage collection may prolong the stop.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFERRED_SIGNALS)
    collecting = gc.isenabled()
    gc.disable()
    try:
        with contextlib.suppress(RuntimeError):  # no more threads are allowed
            tracer.start()
            tracer.join()
            if hold.attached:
                _wait_for_exit(tracer)
    finally:
        if collecting:
            gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return hold.result()


_DEFERRED_SIGNALS = (
    signal.SIGCHLD,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGTTIN,
    signal.SIGTTOU,
)


def _wait_for_exit(tracer: threading.Thread) -> None:
    """join() returns a moment before the kernel's thread ends and lets go of what it traced."""
    deadline = time.monotonic() + 5
    while os.path.exists(f"/proc/self/task/{tracer.native_id}") and time.monotonic() < deadline:
        time.sleep(0.0002)


def _is_running(syscall_fd: int, letter: "ctypes.Array[ctypes.c_char]") -> bool:
    return bool(_libc.pread(syscall_fd, letter, 1, 0) == 1 and letter.raw == b"r")


class _Hold:
    """Everything is allocated beforehand, and decoded afterwards."""

    def __init__(self, pid: int, tid: int) -> None:
        self._pid, self._tid = pid, tid
        self._machine = registers.current()
        self._sp_index = self._machine.dump.index(self._machine.sp)
        self._dump = (ctypes.c_uint64 * 40)()
        self._dump_vector = IoVector(ctypes.addressof(self._dump), ctypes.sizeof(self._dump))
        self._stack = ctypes.create_string_buffer(_STACK_BYTES)
        self._local = IoVector(ctypes.addressof(self._stack), _STACK_BYTES)
        self._remote = IoVector(0, _STACK_BYTES)
        self._signal_info = (ctypes.c_int * 32)()
        self._copied: int | None = None
        self.attached = False

    def run(self) -> None:
        with contextlib.suppress(OSError):  # so that a busy machine does not prolong the stop
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        with contextlib.suppress(OSError):
            if self._interrupt() and self._wait_for_stop():
                self._copy_and_release()

    def result(self) -> Capture | None:
        if self._copied is None:
            return None
        machine, words = self._machine, list(self._dump)
        number, second, third = (words[index] for index in machine.dump_call)
        asked = {"read": third, "getrandom": second}.get(arch.current().syscall_name(number), 0)
        result = words[machine.dump_result]
        return Capture(
            pc=words[machine.dump_pc],
            registers={r: w for r, w in zip(machine.dump, words, strict=False) if r is not None},
            stack_start=self._remote.base or 0,
            stack=ctypes.string_at(self._stack, max(0, self._copied)),
            broke_a_call=result == (1 << 64) - errno.EINTR,
            # Devices such as /dev/urandom look for a stop after each page.
            cut_a_read_short=0 < result < asked and result % 4096 == 0,
        )

    def _interrupt(self) -> bool:
        ptrace, tid = _libc.ptrace, self._tid
        state = ctypes.create_string_buffer(1)
        fd = os.open(f"/proc/{self._pid}/task/{tid}/syscall", os.O_RDONLY | os.O_CLOEXEC)
        try:
            # The descriptor names this very thread, so these reads fail if its id is reused.
            if not _is_running(fd, state) or ptrace(_SEIZE, tid, None, None):
                return False
            self.attached = True
            # At the last moment: a stop makes calls such as epoll_wait fail.
            return _is_running(fd, state) and not ptrace(_INTERRUPT, tid, None, None)
        finally:
            _libc.close(fd)

    def _wait_for_stop(self) -> bool:
        vector = ctypes.byref(self._dump_vector)
        started = time.monotonic()
        next_check = 0.005
        while _libc.ptrace(_GETREGSET, self._tid, _GENERAL_REGISTERS, vector):
            waited = time.monotonic() - started
            if waited > next_check:
                next_check += 0.005
                if waited > _PATIENCE or procfs.read_stat(self._pid, self._tid).state in "DZX":
                    return False
            if waited > _SPIN_SECONDS:
                _libc.usleep(30)  # it may need this CPU
        return True

    def _copy_and_release(self) -> None:
        tid, info = self._tid, self._signal_info
        self._remote.base = (self._dump[self._sp_index] & ~7) - _RED_ZONE
        local, remote = ctypes.byref(self._local), ctypes.byref(self._remote)
        self._copied = _libc.process_vm_readv(tid, local, 1, remote, 1, 0)
        if _libc.ptrace(_GETSIGINFO, tid, None, info):
            return
        # Unless this stop is ours or job control's, the thread was about to take a signal.
        number, code = info[0], info[2]
        pending = 0 if code == _EVENT_STOP << 8 | number else number
        self.attached = bool(_libc.ptrace(_DETACH, tid, None, pending))
