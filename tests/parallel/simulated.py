"""A model of NCCL under a job with tensor, pipeline and data groups, which gives its dumps.

Each rank's host enqueues some way ahead of its device. A device runs its operations in order,
and one ends when every party has got to the same.
"""

from collections import Counter

from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model.events import RankDump, Started
from futextrace.model.ranks import Group, Operation, to_runs, worth_keeping

SITE = (("step", "/job/train.py", 10),)


class Cluster:
    def __init__(self, tensor=2, pipeline=2, data=2, steps=3):
        self.size = tensor * pipeline * data
        self.groups = {"0": list(range(self.size))}
        self.programs = {rank: [] for rank in range(self.size)}  # of (group, operation)
        stage_size = tensor * data
        for rank, program in self.programs.items():
            stage, place = divmod(rank, stage_size)
            base = rank - rank % tensor
            tp = self._group(f"tp{base}", range(base, base + tensor))
            base = stage * stage_size + rank % tensor
            dp = self._group(f"dp{base}", range(base, (stage + 1) * stage_size, tensor))
            pp = self._group(f"pp{place}", range(place, self.size, stage_size))
            before = [rank - stage_size] * (stage > 0)
            after = [rank + stage_size] * (stage < pipeline - 1)
            for _ in range(steps):
                for source, target in (before, after), (after, before):
                    program += [(pp, _transfer("recv", peer)) for peer in source]
                    program += [(tp, _collective(n)) for n in ("_all_gather_base", "all_reduce")]
                    program += [(pp, _transfer("send", peer)) for peer in target]
                program += [(dp, _collective("all_reduce")), ("0", _collective("all_reduce"))]

    def _group(self, name, members):
        self.groups[name] = list(members)
        return name

    def run(self, *, host_stops=None, device_stops=None, ahead=6):
        """Each is the position in its program at which a rank's host or device gets stuck."""
        host_stops, device_stops = host_stops or {}, device_stops or {}
        logs = {rank: _numbered(program) for rank, program in self.programs.items()}
        at = dict.fromkeys(logs, 0)

        def enqueued(rank):
            return min(at[rank] + ahead, host_stops.get(rank, len(logs[rank])), len(logs[rank]))

        def running(rank):
            can = at[rank] < enqueued(rank) and at[rank] != device_stops.get(rank)
            return logs[rank][at[rank]] if can else None

        def parties(rank):
            name, mine = running(rank)
            if mine.transfer:
                group, theirs = running(mine.peer) or (None, None)
                pairs = group == name and theirs.peer == rank and theirs.name != mine.name
                return [rank, mine.peer] if pairs else []
            same = name, replace(mine, order=None)
            found = (running(each) for each in self.groups[name])
            there = all(each and (each[0], replace(each[1], order=None)) == same for each in found)
            return self.groups[name] if there else []

        while moving := next(filter(None, (parties(r) for r in logs if running(r))), None):
            for rank in moving:
                at[rank] += 1
        return [self._dump(rank, logs[rank][: enqueued(rank)], at[rank]) for rank in logs]

    def _dump(self, rank, log, done):
        groups = []
        for name, members in self.groups.items():
            own = [replace(each, done=each.order < done) for group, each in log if group == name]
            if rank in members:
                counted = [each for each in own if not each.transfer]
                recent = tuple(own[i] for i in worth_keeping([each.done for each in own]))
                about = {"members": to_runs(members), "completed": sum(e.done for e in counted)}
                group = Group(name, len(members), len(counted), library="NCCL", recent=recent)
                groups.append(replace(group, **about))
        return RankDump(0, "flight-recorder", f"dump_{rank}", rank, self.size, tuple(groups))


def _collective(name):
    return Operation(0, name, shapes=((8, 128),), dtypes=("Float",), site=SITE)


def _transfer(name, peer):
    return Operation(0, name, transfer=True, peer=peer, shapes=((8, 128),), site=SITE)


def _numbered(program):
    counts, log = Counter(), []
    for order, (group, each) in enumerate(program):
        counts[group, each.transfer] += 1
        log.append((group, replace(each, number=counts[group, each.transfer], order=order)))
    return log


def observed(dumps):
    return Observations(events=[Started(0, "dumps", "", 0, 0, "dump", "0", "job"), *dumps])


def judged(dumps):
    return diagnose([observed(dumps)])
