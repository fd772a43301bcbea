"""Snapshots and timelines that the shared ones do not cover."""

from msgspec.structs import replace

from futextrace.model.gpu import Gpu
from futextrace.model.snapshot import (
    AssumptionView,
    Connection,
    Death,
    DriverCallView,
    Finding,
    Flow,
    GpuView,
    HotFunction,
    ProcessView,
    Uncaught,
)
from futextrace.model.state import FileWait, Frame, Wait
from futextrace.model.timeline import Lane, Phase, Timeline
from tests.support.snapshots import edge, libc, snapshot, thread


def locker(tid, function, lock, name=None):
    stack = (libc("pthread_mutex_lock"), Frame(function, "bank"))
    wait = Wait("mutex", "lock", lock, f"mutex {lock}")
    return thread(10, tid, name or function, stack, wait, process="bank")


def crowd(threads=1000):
    """A cycle of two, with all the other threads stuck behind it in four places."""
    one, two = locker(11, "deposit", "ledger"), locker(12, "audit", "accounts")
    logger = locker(13, "flush_log", "ledger")
    main = locker(10, "main", "accounts", "bank")
    tellers = [locker(100 + n, "serve", "accounts", f"teller-{n}") for n in range(threads - 14)]
    clerks = [locker(20 + n, "log_line", "log", f"clerk-{n}") for n in range(10)]
    edges = [edge(one, [two]), edge(two, [one]), edge(logger, [two]), edge(main, [one])]
    edges += [edge(each, [one]) for each in tellers]
    edges += [edge(each, [logger], "elimination") for each in clerks]
    victims = [logger, main, *tellers, *clerks]
    finding = Finding(
        "deadlock",
        "proven",
        "deposit and audit each hold the mutex that the other wants",
        "Take the two mutexes in one order.",
        culprits=(one.id, two.id),
        victims=tuple(each.id for each in victims),
        edges=tuple(edges),
        cycle_length=2,
        still_for=60.0,
    )
    return snapshot("hung", [one, two, *victims], finding)


def philosophers(number, guess_at=None):
    ring = [locker(100 + n, "dine", f"fork{n}", f"diner-{n}") for n in range(number)]
    edges = tuple(
        edge(each, [ring[(n + 1) % number]], "history" if n == guess_at else "memory")
        for n, each in enumerate(ring)
    )
    ids = tuple(each.id for each in ring)
    finding = Finding("deadlock", "proven", "A ring", "Order the forks.", ids, (), edges, number)
    return snapshot("hung", ring, finding)


def several_findings():
    """An abandoned mutex, a thread that spins, and a GPU that does not come back."""
    orphan, behind = locker(11, "reload", "config"), locker(12, "serve", "cache")
    abandoned = Finding(
        "abandoned-wait",
        "likely",
        "reload waits for mutex config, whose holder has exited",
        "Unlock it on every path.",
        (orphan.id,),
        (behind.id,),
        (edge(orphan, []), edge(behind, [orphan])),
        still_for=30.0,
    )
    stack = (Frame("size", "bank"), Frame("solve", "bank"))
    spinner = thread(10, 13, "solver", stack, process="bank", motion="busy", cpu_share=0.99)
    hot = (HotFunction("size", 0.75, "bank"), HotFunction("solve", 0.25, "bank"))
    busy = Finding("busy", "possible", "solver spins", "Profile.", (spinner.id,), hot_functions=hot)
    stack = (Frame("cuMemFree_v2", "libcuda.so.1"), Frame("shut_down", "bank"))
    wait = Wait("cuda", "device", "gpu", "the whole GPU")
    freer = thread(10, 14, "freer", stack, wait, process="bank")
    stall = Finding("gpu-stall", "possible", "freer is in cuMemFree_v2", "Wait.", (freer.id,))
    gpu = Gpu(0, "Stand-in GPU", "GPU-0", 100, 3 << 30, 80 << 30, (10,), (79,))
    calls = (
        DriverCallView(freer.id, "cuStreamSynchronize", 0.5, False, 0x7F00AA001000, 700),
        DriverCallView(freer.id, "cuMemFree_v2", 88.0, True),
    )
    return snapshot(
        "hung",
        [orphan, behind, spinner, freer],
        *(abandoned, busy, stall),
        gpus=(GpuView("node1", gpu),),
        driver_calls=calls,
    )


def launched(verdict="hung", text="batch = pipe.recv()"):
    """Under a shell, a trainer reads a pipe. Its loader has died. `text` is its source line."""
    child = Wait("child", "result", "child:3", "the end of process 3")
    shell = thread(2, 2, "sh", (libc("wait4"),), child, process="sh")
    timer = thread(3, 5, "timer", (libc("futex"),), process="train.py", motion="moving")
    stack = (libc("read"), Frame("next_batch", None, "/app/train.py", 100, True, user=True))
    read = Wait("pipe-read", "signal", "pipe:7:read", "a batch", files=(FileWait(3, "read"),))
    trainer = thread(3, 3, "MainThread", stack, read, process="train.py")
    finding = Finding(
        "abandoned-wait",
        "likely",
        "Nobody will send the batch",
        "Close the pipe.",
        (trainer.id,),
        (shell.id,),
        (edge(trainer, [], "kernel"), edge(shell, [trainer], "kernel")),
        assumptions=(AssumptionView("unreachable", "inferred", f"Only {text} can."),),
    )
    code = ["def next_batch():", "    step += 1", f"    {text}", "    return batch"]
    error = Uncaught("KeyError", "load", "/app/data.py", 8)
    made = snapshot(
        verdict,
        [shell, timer, trainer],
        *[finding] * (verdict == "hung"),
        job="train.py",
        foreground=(trainer.id, shell.id),
        deaths=(Death("node1", 4, None, "loader", 29.0, None, 1, error),),
        sources={"/app/train.py": {98 + n: f"    {line}" for n, line in enumerate(code)}},
        connections=tuple(
            Connection("pipe", f"pipe:{inode}", (), ("node1/3",), Flow(unread=unread))
            for inode, unread in ((7, 0), (8, 0), (9, 512))
        ),
    )
    processes = (
        ProcessView("node1", 2, 1, "sh"),
        ProcessView("node1", 3, 2, "train.py", memory=3 << 30, io_rate=5.0 * (1 << 20)),
        ProcessView("node1", 4, 3, "loader", ended="exited with status 1"),
    )
    return replace(made, processes=processes)


def launched_with_names(name):
    made = launched(text=name)
    death = Death(name, 4, None, name, 29.0, exception=Uncaught(name, name, name, 8))
    return replace(made, job=name, deaths=(death, replace(death, host="node1")))


def before_the_hang(hung):
    moving = [replace(t, motion="moving", wait=None, still_for=None) for t in hung.threads.values()]
    return snapshot("running", moving)


def timeline_of(shown, stopped_at=30.0):
    lanes = []
    for t in shown.threads.values():
        phases = (Phase(0.0, "moving"), Phase(stopped_at, "waiting"))
        phases = (Phase(0.0, "waiting"),) if t.idle else phases
        lanes.append(Lane(t.id, t.host, t.pid, t.tid, t.name, t.process_name, t.rank, phases))
    return Timeline(0.0, shown.at, tuple(lanes))
