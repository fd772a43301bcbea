"""Builds test programs for other C libraries, which tests/support/fetch-libc provides."""

import platform
import shutil
from pathlib import Path

import pytest

from tests.support.jobs import CACHE, PROGRAMS, build

GLIBCS = ("2.17", "2.28", "2.31", "2.41")
MUSLS = {"musl": (), "musl-static": ("-static",)}
_FETCH = Path(__file__).with_name("fetch-libc")
_FOLDERS = ("lib64", "usr/lib64", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")


def fetched(version):
    folder = CACHE.resolve() / "libcs" / version
    if not folder.exists():
        if platform.machine() != "x86_64" or not shutil.which("micromamba"):
            pytest.skip("other glibcs need x86-64 and micromamba")
        pytest.skip(f"first run, outside the tests' network namespace: {_FETCH} {version} {folder}")
    return folder


def builder(libc):
    """A stand-in for `build`. It skips the test if the program needs what `libc` has not got."""

    def build_for(source, *flags, **options):
        is_cxx = source.endswith(".cpp")
        if any(flag.startswith("-l") for flag in flags) or source.endswith("embedding.c"):
            pytest.skip("it needs libraries that were built for this machine's glibc")
        if libc in MUSLS:
            if is_cxx or "-fopenmp" in flags:
                pytest.skip("musl-gcc has no C++ or OpenMP")
            # Only the scenario malloc_in_handler calls it, and that is about glibc's allocator.
            flags = (*flags, "-Dmalloc_stats=abort", *MUSLS[libc])
            return build(source, *flags, compiler="musl-gcc", **options)
        headers = ("-include", PROGRAMS / "libcs/any_glibc.h") if is_cxx else ()
        return build(source, *flags, *headers, *_flags_for(libc), **options)

    return build_for


def _flags_for(version):
    root = fetched(version)
    folders = [fetched("gcc"), *(root / each for each in _FOLDERS if (root / each).exists())]
    loader = next(path for each in folders if (path := each / "ld-linux-x86-64.so.2").exists())
    return [
        f"--sysroot={root}",
        *(f"-{option}{folder}" for folder in folders for option in "BL"),
        # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, which some scenarios set.
        *(f"-Wl,-rpath,{folder}" for folder in folders),
        f"-Wl,--disable-new-dtags,--dynamic-linker={loader}",
        "-ldl",
        "-lrt",
    ]
