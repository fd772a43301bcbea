"""Flight Recorder dumps of a simulated NCCL job, for the benchmark and the tests.

No GPU made these. Each rank runs its calls in order, and a call completes when all its partners
have reached an equal one. The entries have the keys of torch 2.13's.
"""

import json
import pickle
from collections import Counter
from typing import NamedTuple

_SITE = "/opt/venv/lib/python3.12/site-packages/torch"
_WRAPPERS = [
    {"name": "collective", "filename": f"{_SITE}/distributed/distributed_c10d.py", "line": 3245},
    {"name": "wrapper", "filename": f"{_SITE}/distributed/c10d_logger.py", "line": 83},
]
_CALLERS = [{"name": "forward", "filename": "/job/model.py", "line": 10 * n} for n in range(1, 13)]
_FRAMES = [*_WRAPPERS, {"name": "step", "filename": "/job/train.py", "line": 52}, *_CALLERS]
_RUN_AHEAD = 6  # calls that a rank's CPU enqueues behind one that is stuck


class Call(NamedTuple):
    group: str
    name: str = "all_reduce"
    shape: tuple = (1024, 8)
    peer: int | None = None  # in the job, of a send or a receive


def grid(tensor, pipeline, data):
    """The groups by name, as (description, ranks), in the order in which a framework makes them."""
    size = tensor * pipeline * data
    stage = tensor * data
    made = [("default_pg", range(size))]
    made += [("TENSOR", range(first, first + tensor)) for first in range(0, size, tensor)]
    made += [
        ("DATA", range(start + first, start + stage, tensor))
        for start in range(0, size, stage)
        for first in range(tensor)
    ]
    made += [("PIPELINE", range(first, size, stage)) for first in range(stage)]
    return {str(name): (kind, list(ranks)) for name, (kind, ranks) in enumerate(made)}


def training_step(groups, rank, transfers=True):
    own = {kind: name for name, (kind, ranks) in groups.items() if rank in ranks}
    stages = groups[own["PIPELINE"]][1]
    at = stages.index(rank)
    calls = [Call(own["PIPELINE"], "recv", peer=stages[at - 1])] if at and transfers else []
    calls += [Call(own["TENSOR"], "broadcast"), Call(own["TENSOR"])]
    if at + 1 < len(stages) and transfers:
        calls.append(Call(own["PIPELINE"], "send", peer=stages[at + 1]))
    return [*calls, Call(own["DATA"]), Call("0", shape=(1,))]


def run(groups, programs, broken=lambda rank, position: False):
    """How many of each rank's calls complete. `broken` ones never do, as on a dead link."""
    done = dict.fromkeys(programs, 0)

    def head(rank):
        return programs[rank][done[rank]] if done[rank] < len(programs[rank]) else None

    ready = list(programs)
    while ready:
        rank = ready.pop()
        if not (call := head(rank)):
            continue
        if call.peer is None:
            partners = groups[call.group][1]
            matched = all(head(each) == call for each in partners)
        else:
            partners = [rank, call.peer]
            other = "send" if call.name == "recv" else "recv"
            matched = head(call.peer) == call._replace(name=other, peer=rank)
        if matched and not any(broken(each, done[each]) for each in partners):
            for each in partners:
                done[each] += 1
            ready += partners
    return done


def dump(groups, rank, calls, done, *, kept=2000, only_active=False, began=1_760_000_000):
    own = {name: group for name, group in groups.items() if rank in group[1]}
    ids = {name: number for number, name in enumerate(own)}
    names = {name: (name, kind) for name, (kind, _) in own.items()}
    collectives, transfers, status, entries = Counter(), Counter(), {}, []
    for position, call in enumerate(calls[: done + _RUN_AHEAD]):
        counter, name = collectives, f"nccl:{call.name}"
        if call.peer is not None:
            ranks, arrow = own[call.group][1], "->" if call.name == "send" else "<-"
            counter, name = transfers, f"{name} {ranks.index(rank)}{arrow}{ranks.index(call.peer)}"
        counter[call.group] += 1
        counts = status.setdefault(str(ids[call.group]), _no_status())
        counts["last_enqueued_collective"] = counter[call.group]
        if is_done := position < done:
            counts["last_completed_collective"] = counter[call.group]
        created = began * 10**9 + position * 10**6
        entries.append(
            {
                "frames": list(_FRAMES),
                "record_id": position,
                "pg_id": ids[call.group],
                "process_group": names[call.group],
                "thread_name": "python",
                "thread_id": "140605989104512",
                "collective_seq_id": collectives[call.group],
                "p2p_seq_id": transfers[call.group],
                "op_id": collectives[call.group] + transfers[call.group],
                "profiling_name": name,
                "time_created_ns": created,
                "input_sizes": [list(call.shape)],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [list(call.shape)],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if is_done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": created + 1000 if is_done else None,
                "retired": is_done,
                "timeout_ms": 600_000,
                "is_p2p": call.peer is not None,
            }
        )
    return {
        "version": "2.10",
        "pg_config": {
            name: {"name": name, "desc": kind, "ranks": str(ranks)}
            for name, (kind, ranks) in own.items()
            if str(ids[name]) in status
        },
        "comm_lib_version": "2.29.7",
        "pg_status": status,
        "entries": [each for each in entries[-kept:] if not (only_active and each["retired"])],
    }


def _no_status():
    return dict.fromkeys(
        ("last_enqueued_collective", "last_started_collective", "last_completed_collective"), -1
    )


def as_pickle(dump):
    return pickle.dumps(dump, protocol=2)


def as_json(dump):
    status = {
        group: {key: str(value) for key, value in counts.items()}
        for group, counts in dump["pg_status"].items()
    }
    entries = [{k: v for k, v in entry.items() if k != "frames"} for entry in dump["entries"]]
    whole = {**dump, "pg_status": status, "entries": entries}
    if not entries:
        del whole["entries"]
    return json.dumps(whole, sort_keys=True).encode()


def write(folder, groups, programs, *, broken=lambda *_: False, encode=as_pickle, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for rank, done in run(groups, programs, broken).items():
        made = dump(groups, rank, programs[rank], done, **options)
        (folder / f"trace_{rank}").write_bytes(encode(made))
    return folder
