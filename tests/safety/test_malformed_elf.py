"""A job's binaries are untrusted: damage costs names and frames, and nothing else."""

import mmap
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

from futextrace.tracee import sandbox
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.stacks import NativeStacks
from futextrace.tracee.symbols import Symbols
from tests.support.cli import why
from tests.support.jobs import build, children_running
from tests.tracee.reading import blocked_frames, names, opened, plugin

EXTREMES = (0, 1, 0x7F, 0xFF, 0xFFFF, 1 << 31, (1 << 32) - 1, 1 << 62, (1 << 64) - 1)


def damaged(original, chance):
    data = bytearray(original)
    used = [at for at in range(0, len(data) - 8, 4) if any(data[at : at + 4])]
    for at in chance.sample(used, chance.choice((1, 10, 100))):
        if chance.random() < 0.5:
            data[at : at + 8] = struct.pack("<Q", chance.choice(EXTREMES))
        else:
            data[at + chance.randrange(4)] = chance.randrange(256)
    return bytes(data)


def start_plugin(jobs, library):
    job = jobs.start(build("stacks/host.c"), library, "plugin_entry")
    assert "relock_inside" in names(blocked_frames(job.pid, job.pid, "futex"))
    return job


def test_every_query_survives_damage_and_truncation(tmp_path):
    original, chance = Path(plugin(tmp_path, "plugin_entry", "-g")).read_bytes(), random.Random(1)
    answers = set()
    for _ in range(600):
        data = damaged(original, chance)
        fd = os.memfd_create("damaged")
        os.write(fd, data[: chance.choice((len(data), chance.randrange(len(data))))])
        elf = ElfFile(fd)
        answers.add(elf.file_offset("relock_inside") is not None)
        assert sum(map(len, elf.exported_names())) < len(data) ** 2
        assert elf.build_id is None or len(elf.build_id) <= 128
        elf.debug_link(), elf.has_lines(), elf.inflated_debug_size(), elf.function_start(0x1140)
        for table in filter(None, (elf.exported, elf.all_symbols)):
            assert all(0 <= 0x1140 - s.address < s.size for s in table.covering(0x1140))
        elf.close()
    assert answers == {True, False}


def test_a_library_that_is_damaged_under_a_running_job(jobs, tmp_path):
    library = Path(plugin(tmp_path, "plugin_entry", "-g"))
    job = start_plugin(jobs, library)
    original, chance, seen = library.read_bytes(), random.Random(2), set()
    for round_number in range(200):
        with library.open("r+b") as file:
            file.write(damaged(original, chance))
        os.utime(library, (0, round_number))
        stack = names(blocked_frames(job.pid, job.pid, "futex"))
        assert "pthread_mutex_lock" in stack
        opened(job.pid).part(Symbols).addresses_of("plugin_lock")
        seen.add("main" in stack)
    assert seen == {True, False}


@pytest.mark.parametrize("size", [0, 100, mmap.PAGESIZE])
def test_a_library_that_is_truncated_under_a_running_job(jobs, tmp_path, size):
    library = plugin(tmp_path, "plugin_entry", "-g")
    job = start_plugin(jobs, library)
    os.truncate(library, size)
    assert "pthread_mutex_lock" in names(blocked_frames(job.pid, job.pid, "futex"))
    assert not [s for s in why(job, "--window", 0.3)["blind_spots"] if "could not read" in s]


def test_a_name_that_demangles_to_gigabytes_stays_mangled(jobs, tmp_path):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    library = plugin(tmp_path)
    subprocess.run(["objcopy", f"--redefine-sym=relock_inside={name}", library], check=True)
    job = jobs.start(build("stacks/host.c"), library, "plugin_entry")
    why(job).expect("deadlock", name, "plugin_entry", "main")


def test_the_worker_has_no_privileges_and_is_replaced_if_it_dies(jobs):
    job = jobs.start(build("stacks/names.cpp", "-DAFTER_A_DEATH"))
    opened(job.pid).part(NativeStacks)
    assert sandbox.demangle("_Z6beforev") == "before()"
    (worker,) = children_running("sandbox_worker")
    assert 0 not in worker.uids()
    worker.kill()
    assert "main" in names(blocked_frames(job.pid, job.pid, "pause", "ppoll"))
