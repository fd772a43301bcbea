"""Jobs that crash or keep crashing, and runtimes whose waits cannot be read."""

import signal
import sys

from tests.corpus.scenario import HUNG, Answer, Scenario, healthy
from tests.support import pythons
from tests.support.jobs import PROGRAMS, build, wait_until

UNKNOWN = ("unknown",)
NODE_SERVER = "require('net').createServer().listen(0, '127.0.0.1', () => console.log('ready'))"


def java(mode):
    return lambda: ("java", "-XX:-UsePerfData", PROGRAMS / "native/Accounts.java", mode)


def python(name):
    return lambda: (sys.executable, "-B", pythons.SCRIPTS / "failures.py", name)


def native(*words):
    return lambda: (build("native/crash.c", "-g"), *words)


def looked_at(command):
    return lambda take: take.look(take.start(*command()))


def recorded(command):
    return lambda take: take.stop(take.record(take.start(*command())), seconds=3)


def recorded_to_its_end(command):
    def run(take):
        _, recorder = take.record_from_the_start(*command())
        wait_until(lambda: recorder.job.process.poll() is not None, "the recorder to stop")
        take.traces = [recorder.trace]

    return run


def died(**how):
    return lambda report: how.items() <= report["deaths"][0].items()


def nobody_died(report):
    return report["deaths"] == []


def scenarios():
    for name, command, tool in (
        ("java-deadlock", java("deadlock"), "jstack"),
        ("java-ok-idle", java("idle"), "jstack"),
        ("node-ok-idle", lambda: ("node", "-e", NODE_SERVER), "Node"),
    ):
        yield Scenario(name, looked_at(command), healthy(UNKNOWN, says=[tool]))

    for name, command, words, death in (
        ("native-crashed", native("none"), "SIGSEGV", died(signal=signal.SIGSEGV)),
        ("python-crashed", python("crashes"), "status 1", died(status=1)),
    ):
        answer = healthy(("running",), says=[rf"^.{{0,120}}{words}"], checks=[death])
        yield Scenario(name, recorded_to_its_end(command), answer, ebpf=True)

    restarted = Answer(HUNG, involved=["collect_scores"], says=["restart", "initializer"])
    recycled = healthy(("running", "busy"), checks=[nobody_died])
    for name, program, answer in (
        ("python-workers_restarted", "initializer_raises", restarted),
        ("python-ok-workers_recycled", "recycles_workers", recycled),
    ):
        yield Scenario(name, looked_at(python(program)), answer, alone=True)
        yield Scenario(f"{name}-recorded", recorded(python(program)), answer, ebpf=True, alone=True)
    # The same job on an idle machine, where most workers are dead before they can be seen.
    yield Scenario("python-workers_restarted_between_looks", None, restarted)

    for mode, handler in ("sleeps", "await_debugger"), ("spins", "spin_for_ever"):
        answer = Answer(HUNG, culprits=[handler, "update_record"], says=["SIGSEGV"])
        yield Scenario(f"native-crash_handler_{mode}", looked_at(native(mode)), answer, alone=True)
    yield Scenario("native-ok-fault_handler_returns", looked_at(native("pages")), healthy())
