"""The same jobs on each MPI: MPICH 4 and 5, and Open MPI 4 and 5, with and without UCX."""

import sys
from functools import partial

from tests.corpus.scenario import DEADLOCK, MISMATCH, Scenario, blind_spot, healthy, hung, ranks_in
from tests.corpus.table.mpi import PAIR_UP, SAME_CALLS
from tests.parallel.launch import SCRIPTS, start_ranks
from tests.parallel.mpis import MPIS
from tests.support.jobs import build

RUNNING = healthy(["running"])
NO_PEERS = blind_spot("peers and tags are read only from")
SPARED = {3: healthy()}  # under --hang-after
WATCHED = 5


def in_c(mpi, name, take, ranks=2, **window):
    take.look(MPIS[mpi].start(take.jobs, name, ranks), **window)


def in_fortran(mpi, take):
    flags = ("-g", "-fno-inline")
    program = build("parallel/mpi_fortran.f90", *flags, compiler=f"mpif90.{MPIS[mpi].flavour}")
    take.look(start_ranks(take.jobs, 2, *MPIS[mpi].launcher, "-n", 2, program))


def in_python(mpi, name, take):
    command = (*MPIS[mpi].launcher, "-n", 2, sys.executable, SCRIPTS / "mpi_objects.py", name)
    library = str(MPIS[mpi].prefix / "lib/libmpi.so")
    take.look(start_ranks(take.jobs, 2, *command, env={"MPI4PY_LIBMPI": library}))


def deadlock(function, *words, **more):
    return hung(DEADLOCK, function, summary=words, advice=PAIR_UP, **more)


def mismatch(function, *words):
    return hung(MISMATCH, involved=[function], summary=words, advice=SAME_CALLS)


def _hangs():
    """The scenario of any_mpi.c, the MPIs that it is recorded on, and the answer."""
    pair = ("MPI_Recv from rank 1 (tag 5)", "MPI_Recv from rank 0 (tag 5)")
    yield "receive_first", "mpich4 mpich5-tcp", deadlock("receive_from", *pair)
    yield "receive_first", "ompi4-ucx ompi5-ucx", deadlock("receive_from", checks=[NO_PEERS])
    yield "own_heartbeat", "mpich5", deadlock("receive_from", *pair)
    yield "tcp_heartbeat", "mpich4", deadlock("receive_from", *pair)
    yield "shared_heartbeat", "ompi5", deadlock("receive_from", *pair)
    yield "send_first", "mpich4", deadlock("send_to", checks=[blind_spot("no readable peer")])
    yield "send_first", "mpich5", deadlock("send_to", "MPI_Send to rank 1", "MPI_Send to rank 0")
    detail = "from rank 0 has arrived with tag 7, but the receive asks for tag 8"
    checks = [lambda report: any(detail in each for each in report.first["details"])]
    answer = deadlock("receive_from", "^Rank 0 is in MPI_Recv from rank 1 (tag 8)", checks=checks)
    yield "wrong_tag", "mpich5 ompi5", answer
    answer = mismatch("sum_residual", "on MPI_COMM_WORLD", "on communicator")
    yield "crossed_communicators", "mpich4 mpich5 ompi5", answer
    answer = mismatch("write_block", "MPI_File_write_at_all", "MPI_File_close")
    yield "write_skipped", "mpich4 mpich5", answer
    yield "window_fence_skipped", "mpich4 ompi5", mismatch("close_epoch", "MPI_Win_fence")
    yield "window_lock_kept", "mpich5", mismatch("lock_table", "MPI_Win_lock", "MPI_Barrier")
    answer = mismatch("exchange_with_neighbours", "MPI_Neighbor_allgather")
    yield "neighbours_skipped", "mpich4", answer
    yield "split_skipped", "ompi5-ucx", mismatch("split_by_colour", "MPI_Comm_split", "Finalize")
    answer = mismatch("overlap_sum", "MPI_Wait from rank 1 (part of a collective)")
    yield "nonblocking_skipped", "mpich5", answer
    yield "test_loop", "mpich4 ompi5", deadlock("poll_for_halo", "MPI_Test from rank 1 (tag 6)")
    checks = [
        lambda report: (ranks_in(report, "culprit"), ranks_in(report, "victim")) == ([1], [0])
    ]
    yield "init_stuck_rank", "mpich4 ompi5", hung(DEADLOCK, "load_mesh", checks=checks)


def _lookalikes():
    yield "ping_pong", "mpich4 mpich5 mpich5-tcp ompi4-ucx ompi5 ompi5-ucx", RUNNING
    yield "huge_messages", "mpich4 mpich5 ompi5 ompi5-ucx", RUNNING
    yield "long_steps", "mpich4 mpich5 ompi5 ompi5-ucx", RUNNING
    yield "snapshots", "mpich5 ompi5", RUNNING
    yield "window_updates", "mpich5 ompi5", RUNNING


def _undecided():
    """Healthy, but with no progress to be seen, so --hang-after may report them."""
    yield "slow_reduction", "mpich4", healthy()
    yield "test_while_computing", "mpich4 ompi5", healthy()
    yield "idle_manager", "mpich4 ompi5", healthy()
    answer = healthy(summary=["^Rank 1 is a straggler", "(1 of 2 ranks has joined)"])
    yield "init_slow_rank", "mpich4 ompi5", answer


def scenarios():
    scenario = partial(Scenario, alone=True)
    live = ("mpich4-receive_first", "mpich4-write_skipped", "mpich4-ok-ping_pong")
    for table, infix, limits, window in (
        (_hangs(), "", {}, {}),
        (_lookalikes(), "ok-", SPARED, {"seconds": WATCHED}),
        (_undecided(), "ok-", {}, {}),
    ):
        for name, mpis, answer in table:
            for mpi in mpis.split():
                title, run = f"{mpi}-{infix}{name}", partial(in_c, mpi, name, **window)
                yield scenario(title, run, answer, limits, in_ci=title in live)
    answer = healthy(["stalled"], checks=[blind_spot("may be moving unseen")])
    yield scenario("mpich5-shared_heartbeat", partial(in_c, "mpich5", "shared_heartbeat"), answer)
    answer = hung(MISMATCH, involved=["share_grid", "await_grid"], summary=["MPI_Bcast", "(tag 3)"])
    for mpi in ("mpich4", "ompi4"):
        yield scenario(f"{mpi}-fortran", partial(in_fortran, mpi), answer)
    answer = hung(MISMATCH, involved=["collect_result", "await_settings"], summary=["MPI_Bcast"])
    for mpi in ("mpich5", "ompi5"):
        yield scenario(f"{mpi}-mpi4py", partial(in_python, mpi, "hang"), answer)
        yield scenario(f"{mpi}-ok-mpi4py", partial(in_python, mpi, "loop"), RUNNING)
