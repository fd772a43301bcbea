"""NVIDIA's own libraries, probed and read. Their calls fail without a GPU, so none blocks."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time

import pytest

from futextrace.model.events import BlindSpot
from futextrace.model.gpu import Communicator, DriverCall
from futextrace.record.ebpf.gpu import GpuProbes
from futextrace.record.ebpf.gpu_functions import NCCL_FUNCTIONS, driver_functions, find_returns
from futextrace.record.ebpf.probes import Probes
from futextrace.tracee.binaries import Binary
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.live import live_process
from tests.parallel.stand_ins import rank_states
from tests.support.jobs import PROGRAMS
from tests.support.nvidia import HARMLESS, JUMPING_DRIVERS, libcuda, libnccl


def start(jobs, driver="newest"):
    program = PROGRAMS / "parallel/on_real_libraries.py"
    return jobs.start(*HARMLESS, sys.executable, program, libcuda(driver), libnccl())


@contextlib.contextmanager
def probed(jobs, driver="newest", **options):
    job = start(jobs, driver)
    with (
        contextlib.closing(Probes(**options)) as probes,
        contextlib.closing(live_process(job.pid)) as process,
    ):
        process.refresh()
        probes.follow(job.pid)
        probes.notice(process)
        spots = [e.text for e in probes.totals(time.monotonic()) if isinstance(e, BlindSpot)]
        assert ["end in a jump" in spot for spot in spots] == [True] * (driver in JUMPING_DRIVERS)

        def run(function, kind):
            job.tell(function)
            returned = int(job.wait_for(f"{function}:"))
            events = probes.totals(time.monotonic())
            assert not [event for event in events if isinstance(event, BlindSpot)]
            return returned, [event for event in events if isinstance(event, kind)]

        yield job, probes, run


@pytest.mark.ebpf
@pytest.mark.parametrize(
    "driver", ["535", "newest", *(pytest.param(d, marks=pytest.mark.slow) for d in ("470", "550"))]
)
def test_driver_calls_are_seen_through_cuGetProcAddress(jobs, driver):
    with probed(jobs, driver) as (job, _, run):
        for function, symbol, stream in (
            ("synchronize", "cuStreamSynchronize", 1),
            ("synchronize_per_thread", "cuStreamSynchronize_ptsz", 2),
            ("free", "cuMemFree_v2", None),
        ):
            result, (call,) = run(function, DriverCall)
            assert (call.function, call.tid, call.stream) == (symbol, job.pid, stream)
            assert result != 0
            if driver in JUMPING_DRIVERS:
                assert call.site and (call.ended, call.result) == (None, None)
            else:
                assert call.began < call.ended and (call.site, call.result) == (None, result)
        assert run("launch", DriverCall)[1] == []


@pytest.mark.ebpf
def test_launches_are_seen_when_asked_for(jobs):
    with probed(jobs, cuda_launch=True) as (_, _, run):
        result, (call,) = run("launch", DriverCall)
        assert (call.function, call.stream, call.result) == ("cuLaunchKernel", 2, result)


@pytest.mark.ebpf
def test_no_uprobes_means_none(jobs):
    with probed(jobs, uprobes=False) as (_, _, run):
        assert run("synchronize", DriverCall)[1] == []


@pytest.mark.ebpf
def test_nccl_arguments(jobs):
    with probed(jobs) as (job, probes, run):
        handle, (comm,) = run("collectives", Communicator)
        assert (comm.handle, comm.identity, comm.transfers) == (handle, None, 2)
        assert [
            (c.number, c.operation, c.elements, c.data_type, c.stream) for c in comm.recent
        ] == [
            (1, "ncclAllReduce", 11, 7, 1),
            (2, "ncclAllGather", 12, 6, 1),
            (3, "ncclReduceScatter", 13, 2, 1),
            (4, "ncclBroadcast", 14, 1, 1),
            (5, "ncclReduce", 15, 8, 1),
            (6, "ncclBroadcast", 16, 4, 1),
        ]

        # A creation that fails makes no communicator, so only the map shows what was read.
        result, made = run("connect", Communicator)
        assert result != 0 and made == []
        (gpu,) = [part for part in probes._libraries if isinstance(part, GpuProbes)]
        under_way, _, identity, rank, size = gpu._maps["CREATIONS"].get((job.pid, job.pid))
        assert (under_way, rank, size) == (0, 5, 3)
        assert identity


def test_a_communicator_in_the_real_list_is_read(jobs):
    """No GPU can make one, so it is laid out as gdb says, and NCCL's own code registers it."""
    values = {
        "startMagic": ("Q", [0x0280028002800280]),
        "endMagic": ("Q", [0x0280028002800280]),
        "commHash": ("Q", [0xFEED5EED0000C0DE]),
        "rank": ("i", [5]),
        "nRanks": ("i", [8]),
        "seqNumber": ("5Q", [1, 2, 3, 4, 50]),
    }
    asked = [f"&((ncclComm *)0)->{name}" for name in values]
    asked += ["sizeof(ncclComm)", "(char *)ncclRasCommInit - (char *)ncclCommCount"]
    commands = ["list ncclCommCount", *(f'printf "=%ld\\n", {each}' for each in asked)]
    gdb = ["gdb", "-batch", "-nx", *(f"-ex={each}" for each in commands), libnccl()]
    said = subprocess.check_output(gdb, text=True, stderr=subprocess.DEVNULL)
    *offsets, size, distance = map(int, re.findall(r"^=(-?\d+)$", said, re.MULTILINE))
    fields = [(at, *value) for at, value in zip(offsets, values.values(), strict=True)]
    job = start(jobs)
    job.tell("register")
    job.tell(json.dumps([fields, size, distance]))
    assert job.wait_for("register:") == "0"

    (state,), blind_spots = rank_states(job, jobs.folder)
    (group,) = state.groups
    assert (state.rank, state.size, blind_spots) == (5, 8, [])
    assert (group.name, group.place, group.size, group.entered) == ("0xfeed5eed0000c0de", 5, 8, 60)
    assert group.counts == {
        "broadcast": 1, "reduce": 2, "all_gather": 3, "reduce_scatter": 4, "all_reduce": 50,
    }  # fmt: skip


@pytest.mark.parametrize("fetch", [libcuda, libnccl])
def test_breakpoints_go_only_at_the_start_of_instructions(fetch):
    library = fetch()
    with contextlib.closing(Binary(ElfFile(os.open(library, os.O_RDONLY)), False)) as binary:
        functions = [*driver_functions(binary.elf.exported_names(), hot=True), *NCCL_FUNCTIONS]
        starts = {f.name: binary.address_of(f.name, local=False) for f in functions if f.on_return}
        returns = {name: find_returns(binary, at) for name, at in starts.items() if at}
        assert returns and [name for name, found in returns.items() if not found] == []
        name = next(iter(returns))
        shift = starts[name] - binary.elf.offset_of(starts[name])
    places = {at + shift: final for found in returns.values() for at, final in found.items()}
    first = min(starts[name] for name in returns)
    span = f"--start-address={first}", f"--stop-address={max(places) + 16}"
    listing = subprocess.check_output(["objdump", "-d", *span, library], text=True)
    lines = re.findall(r"^ *([0-9a-f]+):\t[0-9a-f ]+\t(\w+)", listing, re.MULTILINE)
    instructions = {int(address, 16): mnemonic for address, mnemonic in lines}
    assert places.keys() <= instructions.keys()
    assert {instructions[at] for at, final in places.items() if final} <= {"ret", "retaa"}
