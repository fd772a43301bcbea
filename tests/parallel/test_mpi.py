"""What is read of the libraries' own structures. Real MPI jobs are in the corpus."""

import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from futextrace.waits.mpi.open_mpi import LAYOUTS
from tests.parallel.launch import verdict_on
from tests.parallel.mpis import MPIS, OPEN_MPI_5
from tests.support.jobs import wait_until


def test_open_mpi_4_is_laid_out_as_in_its_headers(tmp_path):
    checks = (
        f'_Static_assert(offsetof({name.replace(".", ", ")}) == {offset}, "{name}");'
        for name, offset in LAYOUTS[4].items()
    )
    source = tmp_path / "layout.c"
    headers = '#include "ompi_config.h"\n#include "ompi/mca/pml/base/pml_base_request.h"\n'
    source.write_text(headers + "\n".join(checks))
    subprocess.run(["mpicc.openmpi", "-fsyntax-only", source], check=True)


@pytest.mark.skipif(not OPEN_MPI_5.exists(), reason="only ./dev corpus installs Open MPI 5")
def test_open_mpi_5_is_laid_out_as_it_tells_debuggers():
    with (OPEN_MPI_5 / "lib/libmpi.so").open("rb") as file:
        offsets = {
            f"{name_of(die)}.{name_of(member)}": member.attributes[
                "DW_AT_data_member_location"
            ].value
            for unit in ELFFile(file).get_dwarf_info().iter_CUs()
            for die in unit.get_top_DIE().iter_children()
            if die.tag == "DW_TAG_structure_type"
            for member in die.iter_children()
            if "DW_AT_data_member_location" in member.attributes
        }
    # Debuggers are not told of a process's name. The corpus's peers depend on it.
    described = {name: at for name, at in LAYOUTS[5].items() if not name.startswith("opal_proc_t")}
    assert {name: offsets.get(name) for name in described} == described


def name_of(die):
    return die.attributes["DW_AT_name"].value.decode() if "DW_AT_name" in die.attributes else ""


@pytest.mark.slow
def test_an_unknown_mpich_is_a_blind_spot_and_its_deadlock_is_still_found(jobs, monkeypatch):
    (library,) = Path("/usr/lib").glob("*/libmpich.so.12")
    renumbered = library.read_bytes().replace(b"4.0.2\0", b"9.0.2\0")
    (jobs.folder / library.name).write_bytes(renumbered)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(jobs.folder))
    job = MPIS["mpich4"].start(jobs, "receive_first")
    report = wait_until(lambda: (r := verdict_on(job))["verdict"] == "hung" and r, "the deadlock")
    assert any("peers and tags are read only from" in spot for spot in report["blind_spots"])
    assert "MPI_Recv at receive_from" in report["findings"][0]["summary"]
