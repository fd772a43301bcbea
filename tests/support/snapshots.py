"""Snapshots and events made by hand, for testing what comes after the recorder."""

from msgspec.structs import replace

from futextrace.model.events import ProcessInfo, ProcessSample, Started, Stopped
from futextrace.model.snapshot import (
    Connection,
    Edge,
    Finding,
    Flow,
    HotFunction,
    Note,
    PastEvent,
    ProcessView,
    Resource,
    Snapshot,
    ThreadView,
)
from futextrace.model.state import Frame, Owner, ThreadSample, Wait

HOSTILE_NAMES = (
    "\x1b[2J\x1b]0;title\x07\x9b31m",
    "\u202egnp.exe\u2066",
    "[bold red]markup[/]",
    "</script></pre></svg><img src=x onerror=document.title='pwned'>",
    '"]; injected [label="\\N\\',
    "```\n# heading\n![x](http://example.invalid/x) **bold** @team `a``b",
    "one;two 3\nfour 5",
)


def python(function, file, line):
    return Frame(function, None, file, line, True)


def libc(function):
    return Frame(function, "libc.so.6")


THREADING = "/usr/lib/python3.11/threading.py"
BOOTSTRAP = (python("run", THREADING, 975), python("_bootstrap", THREADING, 995), libc("clone3"))


def thread(pid, tid, name, stack, wait=None, *, host="node1", process="client", **fields):
    fields = {"rank": None, "motion": "blocked", "still_for": 88.0, **fields}
    id = f"{host}/{pid}/{tid}"
    return ThreadView(id, host, pid, tid, name, process, stack=stack, wait=wait, **fields)


def edge(waiter, holders, evidence="memory", detail=""):
    resource = Resource(waiter.wait.kind, waiter.wait.label)
    return Edge(waiter.id, resource, tuple(holder.id for holder in holders), evidence, detail)


def snapshot(verdict, threads, *findings, **fields):
    processes = {
        (t.host, t.pid): ProcessView(t.host, t.pid, 1, t.process_name, t.rank) for t in threads
    }
    return Snapshot(
        at=90.0,
        verdict=verdict,
        summary=findings[0].summary if findings else f"The job is {verdict}.",
        backend="ebpf",
        findings=findings,
        processes=tuple(processes.values()),
        threads={each.id: each for each in threads},
        edges={each.waiter: each for finding in findings for each in finding.edges},
        **fields,
    )


def idle_workers(number):
    queue = Wait("py-queue-get", "work", "mem:8731:64", "an item in a queue")
    get = python("get", "/usr/lib/python3.11/queue.py", 171)
    stack = (libc("sem_wait"), get, python("work", "/app/pool.py", 8), *BOOTSTRAP)
    return [thread(8731, 8800 + n, f"pool-{n}", stack, queue, idle=True) for n in range(number)]


def gil_deadlock():
    sender = thread(
        8731,
        8740,
        "sender",
        (libc("pthread_cond_timedwait"), python("send_loop", "/app/client.py", 14), *BOOTSTRAP),
        Wait("gil", "lock", "mem:8731:1", "the GIL of 8731"),
    )
    main = thread(
        8731,
        8731,
        "MainThread",
        (libc("recv"), Frame("recv_msg", "rpc.so"), python("<module>", "/app/client.py", 19)),
        Wait("socket-read", "signal", "socket:1", "bytes on :37148 ↔ :37987"),
    )
    server = thread(
        8747,
        8747,
        "MainThread",
        (libc("recv"), python("serve", "/app/server.py", 6), python("main", "/app/server.py", 9)),
        Wait("socket-read", "signal", "socket:2", "bytes on :37987 ↔ :37148"),
        process="server",
    )
    finding = Finding(
        "deadlock",
        "likely",
        "MainThread holds the GIL while it waits for a reply "
        "that 'sender' needs the GIL to request",
        "Release the GIL around the blocking call in recv_msg (Cython: `with nogil`).",
        culprits=(main.id, sender.id, server.id),
        edges=(
            edge(sender, [main]),
            edge(main, [server], "kernel"),
            edge(server, [sender], "history", "50 of 50 sends"),
        ),
        cycle_length=3,
        still_for=88.0,
        messages="none lost: 200 B sent and read each way.",
    )
    flow = Flow(written=200, unsent=0, in_flight=0, unread=0, read=200)
    ledger = Connection("tcp", ":37148 ↔ :37987", ("node1/8731",), ("node1/8747",), flow, flow)
    threads = [sender, main, server, *idle_workers(3)]
    return snapshot("hung", threads, finding, connections=(ledger,), dropped_events=0)


def collective_mismatch(ranks=8, odd=3):
    def rank(number, call, line):
        library = "/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"
        stack = (libc("pthread_cond_wait"), python(call, library, 2000))
        stack += (python("step", "/app/train.py", line),)
        wait = Wait("collective", "ranks", f"collective:{call}", call)
        place = {"host": f"node{number // 8}", "process": "train.py", "rank": number}
        return thread(1000 + number, 1000 + number, "MainThread", stack, wait, **place)

    culprit = rank(odd, "barrier", 40)
    others = [rank(number, "all_reduce", 44) for number in range(ranks) if number != odd]
    finding = Finding(
        "collective-mismatch",
        "likely",
        f"rank {odd} is in barrier while the others are in all_reduce",
        "Make every rank call the same collectives in the same order.",
        culprits=(culprit.id,),
        victims=tuple(other.id for other in others),
        edges=tuple(edge(other, [culprit], "stack") for other in others),
        still_for=88.0,
    )
    return snapshot("hung", [culprit, *others], finding)


def hostile(name):
    """A deadlock in which every string that comes from the job or the trace is `name`."""
    stack = (Frame(name, name), python(name, name, 1), python(name, name, 2), Frame(name, name))
    wait = Wait(name, "lock", name, name, facts={name: name})
    one, two, victim = (thread(1, n, name, stack, wait, host=name, process=name) for n in (1, 2, 3))
    elsewhere = thread(2, 2, name, (), wait, process=name + "!")
    finding = Finding(
        "deadlock",
        "proven",
        name,
        name,
        culprits=(one.id, two.id),
        victims=(victim.id,),
        edges=(edge(one, [two], detail=name), edge(two, [one]), edge(victim, [one])),
        cycle_length=2,
        details=(name, name),
        messages=name,
        hot_functions=(HotFunction(name, 0.5, name, name, 1),),
        last_events=(PastEvent(1.0, name),),
    )
    made = snapshot(
        "hung",
        [one, two, victim, elsewhere],
        finding,
        notes=(Note(name, name),),
        blind_spots=(name,),
        connections=(Connection(name, name, (name,), (name,), Flow()),),
        ending=name,
    )
    return replace(made, backend=name)


def started(t=100.0, host="node1", wall_time=1.7e9, backend="ptrace"):
    return Started(t, host, f"boot-of-{host}", 1, wall_time, backend, "0.1.0", "bank")


def mutex_deadlock_events(name="transfer", backend="ptrace"):
    """A recording of two threads that work for two seconds, then wait for each other's mutex."""

    def sample(t, tid, other):
        stack = (Frame(name, "bank"), Frame("main" if tid == 10 else "worker", "bank"))
        if t < 102:
            return ThreadSample(tid, 1, name, "R", t - 100, int(t * 10), stack=stack)
        wait = Wait("mutex", "lock", f"mem:10:{other}", f"mutex {name}", (Owner(10, other),))
        stack = (libc("pthread_mutex_lock"), *stack)
        return ThreadSample(tid, 1, name, "S", 2.0, 2000, 0, "futex", tid, stack, wait)

    times = [100.0 + step for step in range(8)]
    samples = [ProcessSample(t, 10, (sample(t, 10, 11), sample(t, 11, 10))) for t in times]
    process = ProcessInfo(100.0, 10, 1, 1, "bank")
    return [started(backend=backend), process, *samples, Stopped(107.0, "duration")]
