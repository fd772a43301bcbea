"""The analysis of ranks, on made-up samples of what real jobs reach by chance or at scale."""

import sys

from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model.events import ProcessInfo, ProcessSample, Started
from futextrace.model.gpu import Collective, Communicator
from futextrace.model.ranks import Message, RankCall, RankState
from futextrace.model.state import Claim, Frame, ThreadSample, Wait

COMPUTING = None
IN_THE_DRIVER = Wait("cuda", "device", "cuda", "a stream", version=1, restless=True)


def waiting(call):
    return Wait(
        "collective", "ranks", call.operation, call.operation, version=1, restless=True, call=call
    )


def collective(name, size, *messages, pattern="everyone"):
    world = ((0, size, 1),)
    return waiting(RankCall("MPI", name, pattern, "world", world, messages, counted=True))


def message(sending, peer, tag):
    return Message(sending, 0, peer, tag, awaited=True)


def point_to_point(sending, peer, tag, **more):
    messages = (message(sending, peer, tag),)
    name = "MPI_Send" if sending else "MPI_Recv"
    return waiting(RankCall("MPI", name, "messages", messages=messages, counted=True, **more))


def node(
    waits, *, size=None, first=0, seconds=4, launch="job", extra=(), libraries=lambda rank: ()
):
    """One recorder's view of ranks that stay in their waits."""
    events = [Started(0, f"node{first}", f"boot{first}", 1, 1e9, "ptrace", "0", "job"), *extra]
    ranks = list(enumerate(waits, first))
    size = size or len(waits)
    for rank, _ in ranks:
        about = {"rank": rank, "world_size": size, "libraries": libraries(rank)}
        events.append(ProcessInfo(0, 100 + rank, 1, 1, "solver", **about))
    for t in range(seconds):
        for rank, wait in ranks:
            thread = ThreadSample(
                100 + rank, 1, "solver", "R", t, 0, 0, stack=(Frame("step", "solver"),), wait=wait
            )
            claim = Claim("rank", False, rank=RankState(launch, rank, size))
            events.append(ProcessSample(t, 100 + rank, (thread,), claims=(claim,)))
    return Observations(events=events)


def verdict(*nodes):
    return diagnose(nodes).verdict


def test_a_gather_that_some_have_finished_waits_only_for_the_straggler():
    root = collective("MPI_Gather", 3, message(False, 2, -19), pattern="rooted")
    snapshot = diagnose([node([root, collective("MPI_Barrier", 3), COMPUTING])])
    assert snapshot.verdict != "hung"
    assert snapshot.findings[0].summary.startswith("Rank 2 is a straggler")


def test_a_collective_whose_last_transfer_is_slow():
    def finishing(receiver_tag):
        sender = collective("MPI_Allreduce", 3, message(True, 1, -12))
        receiver = collective("MPI_Allreduce", 3, message(False, 0, receiver_tag))
        return node([sender, receiver, collective("MPI_Barrier", 3)])

    assert verdict(finishing(-12)) != "hung"
    assert verdict(finishing(-13)) == "hung"


def test_a_send_that_its_receive_matches_is_under_way():
    for peer, tag in (0, 7), (None, 7), (0, None), (None, None):
        assert (
            verdict(node([point_to_point(True, 1, 7), point_to_point(False, peer, tag)])) != "hung"
        )
    assert verdict(node([point_to_point(True, 1, 7), point_to_point(False, None, 8)])) == "hung"


def test_a_message_that_is_still_in_the_network():
    waits = [point_to_point(False, 1, 1, in_flight=True), point_to_point(False, 0, 1)]
    assert verdict(node(waits)) != "hung"


def test_ranks_that_share_a_core_and_count_nothing_are_not_a_mismatch():
    calls = [
        waiting(RankCall("MPI", name, "everyone")) for name in ("MPI_Allreduce", "MPI_Barrier")
    ]
    own_cores, shared_core = node(calls), node(calls)
    for record in shared_core.processes.values():
        record.samples = [
            replace(sample, threads=(replace(sample.threads[0], cpu=sample.t / 2),))
            for sample in record.samples
        ]
    assert (verdict(own_cores), verdict(shared_core)) == ("hung", "stalled")


def test_a_spinner_whose_stack_was_missed_has_not_left_its_call():
    def missed(times):
        ranks = node([collective("MPI_Barrier", 2), collective("MPI_Allreduce", 2)], seconds=8)
        samples = ranks.processes[101].samples
        for at in range(-times, 0):
            unread = replace(samples[at].threads[0], stack=(), wait=None)
            samples[at] = replace(samples[at], threads=(unread,))
        return verdict(ranks)

    assert (missed(1), missed(2)) == ("hung", "hung")
    assert missed(3) != "hung"


def test_jobs_with_different_launches_are_not_mixed():
    one = node([collective("MPI_Barrier", 2)], size=2)
    other = [collective("MPI_Allreduce", 2)]
    assert verdict(one, node(other, size=2, first=1)) == "hung"
    assert verdict(one, node(other, size=2, first=1, launch="another")) == "stalled"


def test_a_trace_that_was_cut_off_long_ago_is_a_blind_spot():
    early = node([collective("MPI_Barrier", 2)], size=2)
    early.problems = ("the trace is incomplete",)
    snapshot = diagnose(
        [early, node([collective("MPI_Allreduce", 2)], size=2, first=1, seconds=30)]
    )
    assert snapshot.verdict == "stalled"
    assert any("from node0 stops early" in spot for spot in snapshot.blind_spots)


def test_ranks_on_different_versions():
    def libraries(rank):
        return (f"/node{rank}/libmpi.so.40.30.{4 + (rank == 2)}", f"/node{rank}/libnccl.so.2")

    (note,) = diagnose([node([COMPUTING] * 3, libraries=libraries)]).notes
    assert note.kind == "runtime-mismatch"
    assert "libmpi.so.40.30.5 on rank 2; libmpi.so.40.30.4 on ranks 0, 1" in note.summary


def communicator(rank, handle, identity, count, elements=8):
    recent = (Collective(count, "ncclAllReduce", elements, 7, 1, 0),)
    return Communicator(0, 100 + rank, handle, identity, recent=recent)


def test_nccl_counts_are_compared_only_if_seen_from_the_start():
    def differing(identity):
        sizes = [communicator(rank, 1, identity, 3, elements=8 + rank) for rank in (0, 1)]
        return diagnose([node([IN_THE_DRIVER] * 2, extra=sizes)])

    assert differing("same").findings[0].kind == "collective-mismatch"
    late = differing(None)
    assert late.verdict == "stalled"
    assert any("not seen being made" in spot for spot in late.blind_spots)


def test_nccl_ranks_that_are_each_ahead_on_another_communicator():
    def with_counts(first, second):
        counts = [(0, 1, "a", 2), (1, 1, "a", first), (0, 2, "b", 2), (1, 2, "b", second)]
        return diagnose([node([IN_THE_DRIVER] * 2, extra=[communicator(*row) for row in counts])])

    crossed = with_counts(1, 3)
    assert (crossed.verdict, crossed.findings[0].kind) == ("hung", "collective-mismatch")
    assert with_counts(1, 2).verdict == "stalled"  # rank 1 may be in a long kernel


def test_large_jobs_get_the_same_answers():
    barrier, reduce = collective("MPI_Barrier", 100), collective("MPI_Allreduce", 100)
    odd = diagnose([node([barrier] * 42 + [reduce] + [barrier] * 57)])
    (finding,) = odd.findings
    assert (odd.verdict, finding.kind) == ("hung", "collective-mismatch")
    assert odd.summary.startswith("Rank 42 is in MPI_Allreduce")
    assert "ranks 0-41, 43-99 are in MPI_Barrier" in odd.summary
    assert len(finding.culprits) + len(finding.victims) == 100

    from_anyone = point_to_point(False, None, 1)
    assert verdict(node([reduce, barrier] * 50)) == "hung"
    assert verdict(node([from_anyone] * 100)) == "hung"
    assert verdict(node([from_anyone] * 99 + [COMPUTING])) != "hung"
    assert verdict(node([barrier] * 80 + [COMPUTING] * 20)) != "hung"


def steps_to_diagnose(waits):
    """Lines executed, which unlike time does not depend on the machine's load."""
    nodes = [node(waits[at : at + 8], size=len(waits), first=at) for at in range(0, len(waits), 8)]
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1
        return count

    sys.settrace(count)
    try:
        diagnose(nodes)
    finally:
        sys.settrace(None)
    return steps


def test_the_cost_is_linear_in_the_ranks():
    def shapes(size):
        barrier, reduce = collective("MPI_Barrier", size), collective("MPI_Allreduce", size)
        return {
            "one odd rank": [reduce] + [barrier] * (size - 1),
            "two halves": [reduce, barrier] * (size // 2),
            "half are late": [COMPUTING, barrier] * (size // 2),
            "a ring": [point_to_point(True, (rank + 1) % size, 1) for rank in range(size)],
            "any source": [point_to_point(False, None, 1)] * size,
            "all in the driver": [IN_THE_DRIVER] * size,
        }

    # An edge lists up to 64 holders, so smaller jobs cost less than their share.
    small, large = shapes(128), shapes(384)
    growth = {
        name: steps_to_diagnose(large[name]) / steps_to_diagnose(small[name]) for name in small
    }
    assert max(growth.values()) < 3.3, growth
