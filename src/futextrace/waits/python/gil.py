"""The GIL, and the threads that a closing interpreter will never give it to again."""

from dataclasses import dataclass, field

from futextrace.model.state import Owner, Wait
from futextrace.target.cpython.gil import Gil, read_gil
from futextrace.target.cpython.interpreter import Interpreter
from futextrace.target.process import Process
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.python.rpc import is_polling
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.subject import Scene, Subject

PARKED = "a daemon thread that the interpreter stopped for good as it shut down"


@dataclass
class _LastWaits:
    process: Process
    by_tid: dict[int, Gil] = field(default_factory=dict)


def _read_gils(scene: Scene) -> list[Gil]:
    interpreter = interpreter_of(scene)
    addresses = set(interpreter.gils.values()) if interpreter else ()
    last = scene.process.part(_LastWaits)
    last.by_tid = {s.tid: last.by_tid[s.tid] for s in scene.threads if s.tid in last.by_tid}
    return [read_gil(scene.process.memory, address) for address in addresses]


def decode(subject: Subject) -> Wait | None:
    scene = subject.scene
    interpreter = interpreter_of(scene)
    if interpreter is None:
        return None
    pid = scene.process.pid
    if is_parked(subject, interpreter):
        label = "nothing: it asked for the GIL after the interpreter had begun to shut down"
        return Wait("pause", "sleep", f"sleep:{pid}:{subject.tid}", label)
    for gil in scene.once(_read_gils):
        holder = interpreter.tid_of_state(gil.holder)
        if _waits_for(subject, gil, holder, interpreter):
            last = scene.process.part(_LastWaits).by_tid
            is_new, last[subject.tid] = last.get(subject.tid) != gil, gil
            if is_new and is_polling(interpreter.threads.get(subject.tid)):
                return None  # it takes the GIL between any two retries of its own wait
            owners = (Owner(pid, holder) if holder else Owner(),) if gil.locked else ()
            gone = "the thread that holds the GIL has exited, or was left behind by a fork"
            return Wait(
                "gil",
                "lock",
                f"mem:{pid}:{gil.address:#x}",
                f"the GIL of {pid}",
                owners,
                version=gil.switches,
                restless=True,
                facts={"gone": gone} if gil.locked and not holder else {},
            )
    return None


def _waits_for(subject: Subject, gil: Gil, holder: int | None, interpreter: Interpreter) -> bool:
    if call := futex_call(subject):
        return gil.is_awaited_at(call.address) or gil.is_handed_over_at(call.address)
    if subject.call or not gil.locked or holder == subject.tid:
        return False
    # It is between two retries. It cannot have left without taking the GIL, which counts a switch.
    if subject.scene.process.part(_LastWaits).by_tid.get(subject.tid) == gil:
        return not interpreter.finalizer
    return any(each.frame.function.startswith("take_gil") for each in subject.native[:6])


def is_parked(subject: Subject, interpreter: Interpreter) -> bool:
    """Newer versions leave such threads asleep; older ones end them."""
    if not interpreter.finalizer or subject.tid == interpreter.tid_of_state(interpreter.finalizer):
        return False
    asleep = subject.wait is not None and subject.wait.kind == "pause"
    modules = (each.frame.module for each in subject.native[:4])
    return asleep and (not subject.native or interpreter.runtime.module in modules)
