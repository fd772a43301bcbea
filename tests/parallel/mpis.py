"""Each MPI and transport: Debian's, and the newer ones that `./dev corpus` installs."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tests.parallel.launch import start_ranks
from tests.support.jobs import CACHE, build

MPICH_5, OPEN_MPI_5 = CACHE / "cases/mpich", CACHE / "cases/openmpi"


class Mpi(NamedTuple):
    flavour: str
    launcher: tuple
    prefix: Path | None = None

    def start(self, jobs, scenario, ranks=2):
        """A scenario of any_mpi.c."""
        if self.prefix is None:
            program = build("parallel/any_mpi.c", "-g", compiler=f"mpicc.{self.flavour}")
        elif self.prefix.exists():
            include, lib = self.prefix / "include", self.prefix / "lib"
            flags = ("-g", f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi")
            program = build("parallel/any_mpi.c", *flags)
        else:
            pytest.skip("only ./dev corpus installs this MPI")
        command = (*self.launcher, "-n", ranks, program, scenario)
        return start_ranks(jobs, ranks, *command, env={"HWLOC_COMPONENTS": "-gl"})


_OPTIONS = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
_OB1 = f"{_OPTIONS} --mca pml ob1".split()
_UCX = f"{_OPTIONS} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split()
_OVER_TCP = ("env", "MPIR_CVAR_NOLOCAL=1", "UCX_TLS=tcp,self")

MPIS = {
    "mpich4": Mpi("mpich", ("mpiexec.mpich",)),
    "mpich5": Mpi("mpich", (MPICH_5 / "bin/mpiexec",), MPICH_5),
    "mpich5-tcp": Mpi("mpich", (*_OVER_TCP, MPICH_5 / "bin/mpiexec"), MPICH_5),
    "ompi4": Mpi("openmpi", ("mpirun.openmpi", *_OB1)),
    "ompi4-ucx": Mpi("openmpi", ("mpirun.openmpi", *_UCX)),
    "ompi5": Mpi("openmpi", (OPEN_MPI_5 / "bin/mpirun", *_OB1), OPEN_MPI_5),
    "ompi5-ucx": Mpi("openmpi", (OPEN_MPI_5 / "bin/mpirun", *_UCX), OPEN_MPI_5),
}
