"""GPU stalls and NCCL's collectives, on stand-in libraries that spin as the real ones do."""

import os
import time
from dataclasses import replace
from functools import partial
from unittest import mock

from futextrace.api import events, open_job
from tests.corpus.scenario import (
    GPU_STALL,
    HUNG,
    MISMATCH,
    Answer,
    Scenario,
    blind_spot,
    healthy,
    hung,
    measured_still,
    never_measured_still,
    ranks_in,
    resources,
)
from tests.corpus.table.mpi import SAME_CALLS, WHY_IT_LEFT
from tests.parallel import stand_ins
from tests.support.jobs import wait_until

FIND_THE_KERNEL = "(?i)kernel|cuda-gdb"


def on_a_busy_gpu(run, tail_jump=False, dwarf=False, **variables):
    """The recorder needs the stand-in NVML as much as the job needs the driver."""

    def with_variables(take):
        busy = {"LD_LIBRARY_PATH": stand_ins.library_path(tail_jump, dwarf), "STAND_IN_USE": "100"}
        with mock.patch.dict(os.environ, busy | variables):
            run(take)

    return with_variables


def looked_at(name, ranks, **variables):
    return on_a_busy_gpu(lambda take: take.look(stand_ins.run(take.jobs, name, ranks)), **variables)


def _attach(take, name, ranks, prefix=()):
    """The libraries are loaded after the attach."""
    job = stand_ins.start(take.jobs, name, ranks, prefix)
    recorder = take.record(job)
    stand_ins.load_libraries(job, ranks)

    def all_noticed():
        past = (each.event for each in open_job(recorder.trace).events())
        infos = (event for event in past if isinstance(event, events.ProcessInfo))
        return len({info.pid for info in infos if "libnccl" in str(info.libraries)}) == ranks

    wait_until(all_noticed, "the recorder to notice the libraries")
    stand_ins.begin_work(job, ranks)
    return job, recorder


def recorded(name, ranks, seconds=5, **options):
    return on_a_busy_gpu(lambda take: take.stop(_attach(take, name, ranks)[1], seconds), **options)


def kernel_has_ended(take):
    job = stand_ins.run(take.jobs, "long_kernel", 2)
    job.tell()
    job.wait_for("finished")
    take.look(job)


def kernel_ends_in_a_container(take):
    (take.folder / "lib").mkdir()
    job, recorder = _attach(take, "long_kernel", 2, stand_ins.in_a_container(take.folder / "lib"))
    time.sleep(6)
    job.tell()
    job.wait_for("finished")
    take.stop(recorder, 2)


def the_call_returned(report):
    (call,) = report["driver_calls"]
    return (call["function"], call["under_way"], call["result"]) == ("cuCtxSynchronize", False, 0)


def details_have(*pieces):
    return lambda report: all(piece in " ".join(report.first["details"]) for piece in pieces)


def timed(function):
    """Only the probes know a call's stream, and the driver's name for it."""
    return lambda report: (
        [(c["function"], c["stream"]) for c in report["driver_calls"]] == [(function, 0x5EED)]
    )


def never_stalled(snapshots):
    return not any(snapshot.findings for snapshot in snapshots)


scenario = partial(Scenario, alone=True)


def scenarios():
    yield from _on_calling_drivers()
    yield from _on_jumping_drivers()
    yield from _after_a_late_attach()


def _on_jumping_drivers():
    """No frame of the driver has a name, and no return is seen."""

    def stall(*words, measured=never_measured_still, **more):
        return Answer(
            ["stalled"], [GPU_STALL], summary=words, findings=1, history=[measured], **more
        )

    def stalled(name, run, answer, **more):
        return scenario(name, run, answer, {2: replace(answer, verdicts=HUNG)}, **more)

    def labelled(label):
        return [lambda report: label in resources(report, "label")]

    answer = stall("cudaMemcpyAsync at item", checks=labelled("a stream, in cudaMemcpyAsync"))
    yield stalled("cuda-jump-item", looked_at("item", 1, tail_jump=True), answer)
    checks = [timed("cuMemcpyDtoHAsync_v2"), blind_spot("end in a jump")]
    answer = stall(
        "cuMemcpyDtoHAsync_v2 on stream 0x5eed at item", checks=checks, measured=measured_still
    )
    run = recorded("item", 1, tail_jump=True)
    yield stalled("cuda-jump-item-recorded", run, answer, ebpf=True, in_ci=True)
    checks = labelled("room in the launch queue, in cudaLaunchKernel")
    answer = stall("cudaLaunchKernel at full_launch_queue", "at least", checks=checks)
    run = recorded("launch_after_a_synchronize", 1, tail_jump=True)
    yield stalled("cuda-jump-launch_after_a_synchronize", run, answer, ebpf=True)
    answer = hung(GPU_STALL, "commFree", "watchdog", summary=["ncclCommAbort at watchdog"])
    run = looked_at("abort_joins_its_proxy", 1, tail_jump=True)
    yield scenario("cuda-jump-abort_joins_its_proxy", run, answer)

    answer = healthy(["running"], history=[never_stalled])
    run = recorded("training", 1, 8, tail_jump=True)
    yield scenario("cuda-ok-jump-training", run, answer, {2: answer}, ebpf=True)
    yield scenario("cuda-ok-training", recorded("training", 1, 8), answer, {2: answer}, ebpf=True)
    answer = healthy(["running", "stalled"], history=[never_measured_still])
    yield scenario("cuda-ok-unprobed_training", looked_at("training", 1, tail_jump=True), answer)
    run = recorded("item_beside_collectives", 2, tail_jump=True, dwarf=True)
    answer = Answer(["stalled"], [GPU_STALL], ["item"], innocents=["report_health"])
    yield stalled("cuda-jump-item_beside_collectives", run, answer, ebpf=True)


def _after_a_late_attach():
    """Nothing was probed, so all that is known of NCCL comes from its memory."""
    late = partial(looked_at, tail_jump=True, dwarf=True)

    def blames(*ranks):
        return [lambda report: report.first["culprit_ranks"] == list(ranks)]

    answer = Answer(
        HUNG,
        culprits=["next_batch"],
        victims=["read_loss"],
        checks=blames(1),
        says=["all_reduce #8"],
    )
    yield scenario("nccl-late-never_arrives", late("never_arrives", 3), answer)
    run = late("never_arrives", 3, STAND_IN_UNLAUNCHED="1")
    yield scenario("nccl-late-never_arrives-unlaunched", run, answer)
    words = ["^Rank 1", "all_gather", "all_reduce"]
    answer = hung(MISMATCH, "read_loss", summary=words, advice=SAME_CALLS, checks=blames(1))
    yield scenario("nccl-late-other_operation", late("other_operation", 3), answer)
    answer = hung(MISMATCH, "read_loss", checks=blames(0, 1))
    yield scenario("nccl-late-other_order", late("other_order", 2), answer)
    # Its counts went with it, so it may have finished while rank 0 runs a long kernel.
    answer = Answer(["stalled"], [GPU_STALL], ["read_loss"], summary=["rank 1 has gone"])
    yield scenario("nccl-late-left_early", late("left_early", 2), answer)

    answer = healthy(["running"], history=[never_stalled])
    yield scenario("nccl-ok-late-training", late("distributed_training", 2), answer, {2: answer})
    answer = healthy(summary=["^Rank 1 is a straggler"])
    yield scenario("nccl-ok-late-straggler", late("straggler", 2), answer, {2: healthy()})


def _on_calling_drivers():
    labels = {"the whole device, in cuMemFree_v2", "a stream, in cuStreamSynchronize"}
    answer = hung(
        *(GPU_STALL, "ncclCommAbort", "cuMemFree_v2", "cuStreamSynchronize"),
        summary=["cuMemFree_v2 under ncclCommAbort at watchdog", "GPU 0 is at 100%", "ranks 1, 2"],
        advice=FIND_THE_KERNEL,
        findings=1,
        checks=[
            lambda report: report["gpus"],
            lambda report: set(resources(report, "label")) >= labels,
            blind_spot("no NCCL collective was seen"),
        ],
    )
    run = looked_at("abort_never_returns", 3)
    yield scenario("cuda-abort_never_returns", run, answer, in_ci=True)
    # The callers show that no return probe has cut the stacks short.
    answer = hung(
        *(GPU_STALL, "watchdog", "read_loss", "cuMemFree_v2"),
        summary=["cuStreamSynchronize; GPU 0 is at 100%; ranks 1, 2", "exited with status 0"],
        advice=FIND_THE_KERNEL,
        checks=[
            details_have("ncclAllReduce #5 (1,024 float32)", "cuStreamSynchronize on stream 0x5eed")
        ],
    )
    run = recorded("abort_never_returns", 3)
    yield scenario("cuda-abort_never_returns-recorded", run, answer, ebpf=True, in_ci=True)
    run = looked_at("long_kernel", 1, STAND_IN_XID="79")
    answer = hung(GPU_STALL, summary=["Xid 79"], advice="(?i)dmesg|reset|drain")
    yield scenario("cuda-fatal_xid", run, answer, in_ci=True)
    answer = hung(
        GPU_STALL,
        verdicts=("hung", "stalled", "busy"),
        victims=["needs_the_gil", "cuMemAlloc_v2"],
        edges=["cuda", "gil", "mutex"],
    )
    yield scenario("cuda-holds_locks", looked_at("holds_locks", 1), answer)
    words = (
        "^Rank 1 enqueued ncclAllGather #4 (1,024 float32) "
        "where ranks 0, 2 enqueued ncclAllReduce #4"
    )
    answer = hung(MISMATCH, "read_loss", summary=[words], advice=SAME_CALLS)
    run = recorded("different_collectives", 3)
    yield scenario("nccl-different_collectives", run, answer, ebpf=True, in_ci=True)
    # The probes know more than the counters, of which one communicator's are all 0.
    run = recorded("different_collectives", 3, tail_jump=True, dwarf=True)
    yield scenario("nccl-different_collectives-counted", run, answer, ebpf=True)
    words = "^Rank 1 exited with status 0 after 3 collectives"
    answer = hung(MISMATCH, "read_loss", summary=[words], advice=WHY_IT_LEFT)
    yield scenario("nccl-left_early", recorded("left_early", 2), answer, ebpf=True)

    checks = [lambda report: ranks_in(report, "victim") == [0]]
    answer = healthy(summary=["^Rank 1 is a straggler"], checks=checks)
    yield scenario("nccl-ok-straggler", recorded("straggler", 2), answer, ebpf=True)
    answer = healthy(kinds=[GPU_STALL], confidence="possible", summary=["cuCtxSynchronize"])
    yield scenario("cuda-ok-long_kernel", looked_at("long_kernel", 2), answer)
    answer = healthy(checks=[lambda r: all(f["kind"] != GPU_STALL for f in r["findings"])])
    yield scenario("cuda-ok-kernel_has_ended", on_a_busy_gpu(kernel_has_ended), answer)
    history = [lambda snapshots: any(snapshot.findings for snapshot in snapshots)]
    answer = healthy(findings=0, checks=[the_call_returned], history=history)
    run = on_a_busy_gpu(kernel_ends_in_a_container)
    yield scenario("cuda-ok-kernel_ends_in_a_container", run, answer, ebpf=True)
