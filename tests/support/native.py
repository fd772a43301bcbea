"""Builds and starts the scenarios of tests/programs/native."""

import hashlib
import os
import subprocess
import uuid
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.jobs import BUILT, PROGRAMS, build
from tests.support.sampling import sample_until

_FLAGS = {
    "cxx20_waits.cpp": ("-std=c++20", "-g"),
    "libraries.c": ("-l:libopenblas.so.0", "-l:libzmq.so.5"),
    "openmp.c": ("-fopenmp",),
}
# LLVM's OpenMP runtime also has GNU's entry points, so it can stand in for it.
LLVM_OPENMP = {"LD_PRELOAD": "libomp.so.5"}


def start(jobs, source, scenario, *arguments, **options):
    program = build(f"native/{source}", *_FLAGS.get(source, ()))
    return jobs.start(program, scenario, *arguments, **options)


def build_rust(source, flags=("-O",)):
    path = PROGRAMS / "native" / source
    output = BUILT / hashlib.sha1(path.read_bytes() + repr(flags).encode()).hexdigest() / path.stem
    if not output.exists():
        partial = output.parent / uuid.uuid4().hex / path.stem
        partial.parent.mkdir(parents=True)
        subprocess.run(["rustc", *flags, "--edition", "2021", path, "-o", partial], check=True)
        partial.rename(output)
    return output


@cache
def nameless_libc():
    """An environment whose libc matches no debug file, so that only its exports have names."""
    found = subprocess.check_output(["gcc", "-print-file-name=libc.so.6"], text=True)
    original = Path(found.strip())
    with original.open("rb") as file:
        note = ELFFile(file).get_section_by_name(".note.gnu.build-id").data()
    copy = BUILT / "nameless-libc" / note[16:].hex() / "libc.so.6"
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = copy.with_name(uuid.uuid4().hex)
        partial.write_bytes(original.read_bytes().replace(note, note[:16] + note[:15:-1]))
        os.replace(partial, copy)
    return {"LD_LIBRARY_PATH": str(copy.parent)}


def settled_waits(pid, count):
    """By name, a process's threads once `count` of them have slept through two samples."""
    earlier = None

    def has_settled(sample):
        nonlocal earlier
        before, earlier = earlier, [(t.tid, t.name, t.sleeps, t.state) for t in sample.threads]
        return len(earlier) == count and before == earlier and all(t.wait for t in sample.threads)

    sample = sample_until(pid, has_settled, "every thread to wait")
    return {thread.name: thread for thread in sample.threads}, sample
