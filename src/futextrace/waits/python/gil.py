"""The GIL, and the threads that a closing interpreter will never give it to again."""

from dataclasses import dataclass, field

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.gil import Gil, read_gil
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.process import Process
from futextrace.waits.gone import ended_or_lost_in_fork
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.libc.callers import beyond_glibc
from futextrace.waits.python.rpc import is_polling
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.sample import Sample, SampledThread

PARKED = "a daemon thread that the interpreter stopped for good as it shut down"


@dataclass
class _Waits:
    """The GIL that each thread waits for, in this round and in the last."""

    process: Process
    now: dict[int, Gil] = field(default_factory=dict)
    before: dict[int, Gil] = field(default_factory=dict)


def _read_gils(sample: Sample) -> list[Gil]:
    interpreter = interpreter_of(sample)
    addresses = set(interpreter.gils.values()) if interpreter else ()
    waits = sample.process.part(_Waits)
    waits.before, waits.now = waits.now, {}
    return [read_gil(sample.process.memory, address) for address in addresses]


def decode(os_thread: SampledThread, interpreter: Interpreter) -> Wait | None:
    sample, pid = os_thread.sample, os_thread.sample.process.pid
    if is_parked(os_thread, interpreter):
        label = "nothing: it asked for the GIL after the interpreter had begun to shut down"
        return Wait("pause", "sleep", f"sleep:{pid}:{os_thread.tid}", label)
    for gil in sample.once(_read_gils):
        holder = interpreter.tid_of_state(gil.holder)
        if not _waits_for(os_thread, gil, holder, interpreter):
            continue
        sample.process.part(_Waits).now[os_thread.tid] = gil
        if not is_stuck(os_thread) and is_polling(interpreter.threads.get(os_thread.tid)):
            return None  # it takes the GIL between any two retries of its own wait
        gone = "the thread that holds the GIL has exited"
        return Wait(
            "gil",
            "lock",
            f"mem:{pid}:{gil.address:#x}",
            f"the GIL of {pid}",
            (Owner(pid, holder) if holder else Owner(),) if gil.locked else (),
            version=gil.switches,
            restless=True,
            facts=ended_or_lost_in_fork(sample, gone) if gil.locked and not holder else {},
        )
    return None


def is_stuck(os_thread: SampledThread) -> bool:
    """Whether it waits for a GIL that has not changed hands since the last round."""
    waits = os_thread.sample.process.part(_Waits)
    return os_thread.tid in waits.now and waits.now[os_thread.tid] == waits.before.get(
        os_thread.tid
    )


def _waits_for(
    os_thread: SampledThread, gil: Gil, holder: int | None, interpreter: Interpreter
) -> bool:
    if call := futex_call(os_thread):
        return gil.is_awaited_at(call.address) or gil.is_handed_over_at(call.address)
    if os_thread.call or not gil.locked or holder == os_thread.tid:
        return False
    # It is between two retries. It cannot have left without taking the GIL, which counts a switch.
    if os_thread.sample.process.part(_Waits).before.get(os_thread.tid) == gil:
        return not interpreter.finalizer
    return any(each.frame.function.startswith("take_gil") for each in beyond_glibc(os_thread)[:6])


def is_parked(os_thread: SampledThread, interpreter: Interpreter) -> bool:
    """Newer versions leave such threads asleep; older ones end them."""
    if not interpreter.finalizer or os_thread.tid == interpreter.tid_of_state(
        interpreter.finalizer
    ):
        return False
    asleep = os_thread.wait is not None and os_thread.wait.kind == "pause"
    modules = (each.frame.module for each in beyond_glibc(os_thread)[:3])
    return asleep and (not os_thread.native or interpreter.runtime.module in modules)
