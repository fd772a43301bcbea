import os
import subprocess

import pytest

from futextrace.tracee import binaries, sandbox
from futextrace.tracee.demangle import fortran_name, plain_name, without_parameters
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.images import copy_image
from futextrace.tracee.mapped_files import open_in_root, open_mapped
from futextrace.tracee.symbols import Symbols
from tests.support.jobs import build
from tests.tracee.reading import opened


def printed_addresses(job):
    return [int(word, 16) for word in job.wait_for("ready").split()]


def libc_of(process):
    return next(m for m in process.code_mappings if m.path.endswith("libc.so.6"))


@pytest.mark.parametrize("flags", [(), ("-rdynamic", "-no-pie"), ("-Wl,--hash-style=sysv",)])
def test_symbols_by_name_and_by_address(jobs, flags):
    job = jobs.start(build("stacks/shapes.c", *flags))
    lock, counters = printed_addresses(job)
    symbols = opened(job.pid).part(Symbols)
    assert symbols.address_of("accounts_lock") == lock
    assert symbols.addresses_of("hidden_counters") == [counters]
    assert symbols.address_of("counters") is None
    assert symbols.variable_at(lock) == "accounts_lock"
    assert symbols.variable_at(counters + 8 * 4095) == "hidden_counters+0x7ff8"
    assert symbols.variable_at(8) is None


def test_a_variable_copied_into_the_executable_is_found_there_first(jobs):
    process = opened(jobs.start(build("stacks/shapes.c")).pid)
    copy, original = process.part(Symbols).addresses_of("stdout")
    assert process.part(Symbols).address_of("stdout") == copy
    assert process.mapping_at(copy).path.endswith("shapes")
    assert process.mapping_at(original).path.endswith("libc.so.6")


def test_cpp_variables_are_demangled(jobs):
    job = jobs.start(build("stacks/names.cpp"))
    (address,) = printed_addresses(job)
    assert opened(job.pid).part(Symbols).variable_at(address) == "bank::open_accounts"


def test_every_export_of_libc_agrees_with_nm_on_disk_and_in_memory(jobs):
    process = opened(jobs.start(build("stacks/shapes.c")).pid)
    libc = libc_of(process)
    listing = subprocess.check_output(["nm", "-D", "--defined-only", libc.path], text=True)
    rows = [line.split() for line in listing.splitlines()]
    current = {n.split("@")[0]: int(a, 16) for a, kind, n in rows if kind in "TW" and "@@" in n}
    assert len(current) > 1000
    base = next(m.start for m in process.mappings if m.path == libc.path)
    for elf in (ElfFile(open_mapped(process, libc)), ElfFile(copy_image(process, libc), base)):
        assert set(current) <= set(elf.exported_names())
        assert {name: elf.exported.address_of(name) for name in current} == current
        code = process.memory.read(base + current["pthread_cond_wait"], 32)
        assert elf.read(elf.file_offset("pthread_cond_wait"), 32) == code
        elf.close()


def test_processes_share_binaries_and_the_cache_is_bounded(jobs, monkeypatch):
    first, second = (opened(jobs.start(build("stacks/shapes.c")).pid) for _ in range(2))
    assert binaries.load(first, libc_of(first)) == binaries.load(second, libc_of(second))
    monkeypatch.setattr(binaries, "MAX_BINARIES", 2)
    job = jobs.start(build("stacks/names.cpp", "-DUNSEEN_BY_THE_CACHE"))
    symbols = opened(job.pid).part(Symbols)
    assert len(symbols.addresses_of("pause")) == 1
    assert len(binaries._recent) == 2
    assert symbols.variable_at(*printed_addresses(job)) == "bank::open_accounts"


def test_only_regular_files_are_opened(jobs, tmp_path):
    process = opened(jobs.start(build("stacks/shapes.c")).pid)
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").write_text("found")
    (tmp_path / "link").symlink_to(f"/../..{tmp_path}/file")
    for name in ("fifo", "loop", "."):
        with pytest.raises(OSError, match=r"regular|symbolic"):
            open_in_root(process, f"{tmp_path}/{name}")
    with open(open_in_root(process, f"{tmp_path}/link")) as file:
        assert file.read() == "found"


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
        ("step.isra.0.cold", "step"),
        ("runtime.goexit", "runtime.goexit"),
        ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector<int, std::allocator<int> >::size"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
        ("_ZZNK1A1fEiENKUlvE_clEv", "A::f(int) const::{lambda()#1}::operator()"),
        ("_ZlsIiEvR1AT_", "operator<< <int>"),
        ("_ZN1AltERKS_", "A::operator<"),
        ("_ZN1AptEv", "A::operator->"),
        ("_Znam", "operator new[]"),
        ("_ZNK1AcvbEv", "A::operator bool"),
        ("_ZThn8_N1A3runEv", "A::run"),
        ("_ZN1A4nameB5cxx11Ev", "A::name"),
        ("_ZZ4mainE4lock", "main::lock"),
        ("_ZN3std6thread4park17h0123456789abcdefE", "std::thread::park"),
        (
            "_ZN4bank15Ledger$LT$T$GT$4post28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.42",
            "bank::Ledger<T>::post::{{closure}}",
        ),
        ("_RNvNtCs1234_4bank6ledger8transfer", "bank::ledger::transfer"),
        ("_RINvCs1234_4bank4postTlmEEB2_", "bank::post::<(i32, u32)>"),
        ("_RNvXCs1234_4bankNtB2_4BookNtB2_4Post4post", "<bank::Book as bank::Post>::post"),
        ("_Reserved", "_Reserved"),
    ],
)
def test_readable_names(symbol, expected):
    name = plain_name(symbol)
    assert without_parameters(sandbox.demangle(name) or name) == expected


@pytest.mark.parametrize(
    ("symbol", "in_fortran", "in_c"),
    [
        ("__grid_MOD_exchange_halo", "grid::exchange_halo", "grid::exchange_halo"),
        ("time_step_", "time_step", "time_step_"),
        ("relax_._omp_fn", "relax._omp_fn", "relax_._omp_fn"),
        ("__libc_read", "__libc_read", "__libc_read"),
    ],
)
def test_fortran_names(symbol, in_fortran, in_c):
    assert fortran_name(symbol, lambda: True) == in_fortran
    assert fortran_name(symbol, lambda: False) == in_c


def test_only_code_is_offered_to_uprobes(tmp_path):
    source = "void real(void) {} void (*const ncclAllReduce)(void) = real;"
    library = tmp_path / "libshim.so"
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    elf = ElfFile(os.open(library, os.O_RDONLY))
    binary = binaries.Binary(elf, in_memory=False)
    assert elf.file_offset("real") and binary.function_address("real")
    assert binary.address_of("ncclAllReduce", local=False)
    assert elf.file_offset("ncclAllReduce") is binary.function_address("ncclAllReduce") is None
    elf.close()
