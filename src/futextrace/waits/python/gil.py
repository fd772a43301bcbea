"""The GIL, and the threads that a closing interpreter will never give it to again."""

from dataclasses import dataclass, field

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.gil import Gil, read_gil
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.process import Process
from futextrace.waits.gone import ended_or_lost_in_fork
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.python.rpc import is_polling
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.subject import Scene, Subject

PARKED = "a daemon thread that the interpreter stopped for good as it shut down"


@dataclass
class _Waits:
    """The GIL that each thread waits for, in this round and in the last."""

    process: Process
    now: dict[int, Gil] = field(default_factory=dict)
    before: dict[int, Gil] = field(default_factory=dict)


def _read_gils(scene: Scene) -> list[Gil]:
    interpreter = interpreter_of(scene)
    addresses = set(interpreter.gils.values()) if interpreter else ()
    waits = scene.process.part(_Waits)
    waits.before, waits.now = waits.now, {}
    return [read_gil(scene.process.memory, address) for address in addresses]


def decode(subject: Subject, interpreter: Interpreter) -> Wait | None:
    scene, pid = subject.scene, subject.scene.process.pid
    if is_parked(subject, interpreter):
        label = "nothing: it asked for the GIL after the interpreter had begun to shut down"
        return Wait("pause", "sleep", f"sleep:{pid}:{subject.tid}", label)
    for gil in scene.once(_read_gils):
        holder = interpreter.tid_of_state(gil.holder)
        if not _waits_for(subject, gil, holder, interpreter):
            continue
        scene.process.part(_Waits).now[subject.tid] = gil
        if not is_stuck(subject) and is_polling(interpreter.threads.get(subject.tid)):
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
            facts=ended_or_lost_in_fork(scene, gone) if gil.locked and not holder else {},
        )
    return None


def is_stuck(subject: Subject) -> bool:
    """Whether it waits for a GIL that has not changed hands since the last round."""
    waits = subject.scene.process.part(_Waits)
    return subject.tid in waits.now and waits.now[subject.tid] == waits.before.get(subject.tid)


def _waits_for(subject: Subject, gil: Gil, holder: int | None, interpreter: Interpreter) -> bool:
    if call := futex_call(subject):
        return gil.is_awaited_at(call.address) or gil.is_handed_over_at(call.address)
    if subject.call or not gil.locked or holder == subject.tid:
        return False
    # It is between two retries. It cannot have left without taking the GIL, which counts a switch.
    if subject.scene.process.part(_Waits).before.get(subject.tid) == gil:
        return not interpreter.finalizer
    return any(each.frame.function.startswith("take_gil") for each in subject.native[:6])


def is_parked(subject: Subject, interpreter: Interpreter) -> bool:
    """Newer versions leave such threads asleep; older ones end them."""
    if not interpreter.finalizer or subject.tid == interpreter.tid_of_state(interpreter.finalizer):
        return False
    asleep = subject.wait is not None and subject.wait.kind == "pause"
    modules = (each.frame.module for each in subject.native[:4])
    return asleep and (not subject.native or interpreter.runtime.module in modules)
