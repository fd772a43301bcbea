"""Probes are compiled once, and then come from the cache or from beside the package."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import cache, compiler, layout, programs, support, traffic
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.loader import load_program
from futextrace.record.ebpf.probes import Probes
from futextrace.record.ebpf.programs import Program
from futextrace.record.ebpf.syscalls import KPROBE
from tests.probes.test_traffic import KINDS, assert_exact_counts
from tests.probes.watch import Watch

pytestmark = pytest.mark.live  # as root
ROOT = Path(__file__).resolve().parents[2]
CODE = {"f": bytes.fromhex("b700000000000000 9500000000000000")}


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """A copy of probes/ with nothing compiled, and an empty cache."""
    folder, ignored = tmp_path / "probes", shutil.ignore_patterns("compiled")
    shutil.copytree(compiler.source_folder(), folder, ignore=ignored)
    monkeypatch.setattr(compiler, "source_folder", lambda: folder)
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "cache")
    return folder


@pytest.fixture
def compiles(monkeypatch, sources):
    """Links job.c, and tells whether that ran the compiler, for which a stand-in answers."""
    runs = []
    monkeypatch.setattr(compiler, "compile_source", lambda *arguments: runs.append(1) or CODE)

    def link(architecture=None):
        runs.clear()
        assert Program("job.c", architecture).link({}) == CODE
        return bool(runs)

    return link


def cached():
    return cache.FOLDER / Program("job.c").file_name


def hide_bcc(monkeypatch):
    monkeypatch.setattr(compiler, "_SYSTEM_FOLDERS", ())
    monkeypatch.setattr(sys, "path", [path for path in sys.path if "dist-packages" not in path])


def test_the_cache_is_keyed_by_the_sources_and_the_architecture(compiles, sources):
    for architecture in layout.LAYOUTS:
        assert compiles(architecture)
        assert not compiles(architecture)
    for name in ("job.c", "waits.h", "stand-ins/include/linux/kconfig.h"):
        with open(sources / name, "a") as file:
            file.write("\n")
        assert compiles()
        assert not compiles()


def move_behind_a_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


UNTRUSTED = {
    "another owner": lambda path: os.chown(path, 65534, -1),
    "group can write": lambda path: path.chmod(0o775),
    "anyone can write": lambda path: path.chmod(0o1757),
    "a link": move_behind_a_link,
}


@pytest.mark.parametrize("change", UNTRUSTED)
def test_a_folder_that_is_not_roots_alone_is_neither_read_nor_written(compiles, change):
    compiles()
    inode = cached().stat().st_ino
    UNTRUSTED[change](cache.FOLDER)
    assert compiles()
    assert [path.stat().st_ino for path in cache.FOLDER.iterdir()] == [inode]


UNUSABLE = UNTRUSTED | {
    "cut short": lambda path: os.truncate(path, 10),
    "empty": lambda path: os.truncate(path, 0),
    "a pipe": lambda path: path.unlink() or os.mkfifo(path, 0o600),
    "older than BCC": lambda path: os.utime(path, (1, 1)),
}


@pytest.mark.parametrize("change", UNUSABLE)
def test_a_file_that_cannot_be_trusted_is_replaced(compiles, change):
    compiles()
    UNUSABLE[change](cached())
    assert compiles()
    assert not compiles()


def test_a_lax_umask_does_not_open_the_cache(compiles):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    assert not compiles()


def test_a_cache_that_cannot_be_made_is_no_error(compiles, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "missing/cache")
    assert compiles()
    assert compiles()


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_cache_that_cannot_be_written_is_no_error_and_keeps_no_part(tmp_path, options):
    script = (
        "import os, pathlib, sys; from futextrace.record.ebpf import cache;"
        "cache.FOLDER = pathlib.Path(sys.argv[1]); cache.write('name', bytes(30_000));"
        "print(cache.read('name'), os.listdir(cache.FOLDER))"
    )
    shell = f'mount -t tmpfs -o mode=755,{options} none "$2"; exec "$0" -c "$1" "$2"'
    command = ["unshare", "--mount", "sh", "-ec", shell, sys.executable, script, tmp_path]
    assert subprocess.check_output(command, text=True) == "None []\n"


def assert_every_file_works(jobs):
    with contextlib.closing(Probes(condvar=True)) as probes:
        assert_exact_counts(Watch(probes, jobs), next(iter(KINDS)))
        loader = probes._loader
        condvar, gpu = probes._libraries
        for uprobes in (condvar._uprobes, gpu._load()):
            assert all(uprobes._program(function) > 0 for function in uprobes._code)
        with contextlib.closing(traffic.Map(traffic.LRU_HASH, "Q", "QQ", 1)) as calls:
            maps = {"TRAFFIC": probes._program.traffic, "CALLS": calls}
            code = loader.link("socket_functions.c", maps)["on_receive_return"]
            os.close(load_program("fallback", code, KPROBE))


@pytest.mark.ebpf
def test_shipped_probes_need_no_bcc(sources, monkeypatch, jobs):
    programs.write_all(sources / "compiled")
    hide_bcc(monkeypatch)
    with pytest.raises(ProbesUnavailable):
        compiler.find_bcc()
    assert support.problems() == []
    assert_every_file_works(jobs)
    for architecture in layout.LAYOUTS:
        assert "driver_jump" in Program("gpu.c", architecture).find()
    assert not cache.FOLDER.exists()


@pytest.mark.ebpf
def test_the_offsets_are_those_of_the_kernel_at_load(monkeypatch):
    Probes().close()
    real = KernelTypes.offsets

    def moved(self, name):
        return {member: at + 4 * (name == "upid") for member, at in real(self, name).items()}

    monkeypatch.setattr(KernelTypes, "offsets", moved)
    monkeypatch.setattr(compiler, "find_bcc", lambda: Path("/missing"))
    with pytest.raises(ProbesUnavailable, match="cannot read this kernel's tasks"):
        Probes()


@pytest.mark.slow
@pytest.mark.ebpf
@pytest.mark.parametrize(("suite", "version"), [("bullseye", "0.18"), ("trixie", "0.31")])
def test_other_releases_of_bcc(sources, monkeypatch, jobs, suite, version):
    root = ROOT / ".cache/bcc" / suite
    if not root.exists():
        subprocess.run([Path(__file__).with_name("fetch-bcc"), suite, root], check=True)
    libraries = [root / top / f"{platform.machine()}-linux-gnu" for top in ("lib", "usr/lib")]
    assert list(libraries[1].glob(f"libbcc.so.{version}.*"))
    linker = next(path for folder in libraries for path in folder.glob("ld-linux*"))
    python = linker, "--library-path", ":".join(map(str, libraries)), root / "usr/bin/python3", "-I"
    monkeypatch.setattr(compiler, "WORKER_PYTHON", python)
    monkeypatch.setattr(compiler, "_SYSTEM_FOLDERS", (f"{root}/usr/lib/python3/dist-packages",))
    assert_every_file_works(jobs)
    assert len(list(cache.FOLDER.iterdir())) == len(list(sources.glob("*.c")))
