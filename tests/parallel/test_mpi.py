"""What is read of Open MPI's own structures. Real MPI jobs are in the corpus."""

import subprocess

from futextrace.waits.mpi.open_mpi import LAYOUTS


def test_the_layout_is_that_of_the_headers(tmp_path):
    checks = (
        f'_Static_assert(offsetof({name.replace(".", ", ")}) == {offset}, "{name}");'
        for name, offset in LAYOUTS[4].items()
    )
    source = tmp_path / "layout.c"
    headers = '#include "ompi_config.h"\n#include "ompi/mca/pml/base/pml_base_request.h"\n'
    source.write_text(headers + "\n".join(checks))
    subprocess.run(["mpicc.openmpi", "-fsyntax-only", source], check=True)
