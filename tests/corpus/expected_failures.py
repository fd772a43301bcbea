"""Scenarios that futextrace gets wrong, by what it lacks. Each must fail until it is removed."""

_BY_REASON = {
    "MPI-IO's collectives are not recognised": ["case-c-mpi-empty-rank-skips-write"],
    "the requests of MPICH and Open MPI 5 are not read": [
        "case-c-mpich-both-receive-first",
        "case-c-ompi5-waitall-wrong-tag",
    ],
    "nothing counts MPICH's completed calls": [
        "case-c-ok-mpich-allreduce-loop",
        "case-c-ok-mpich-allreduce-loop:5",
    ],
}

# "NAME" is a scenario's plain answer, and "NAME:5" its answer under --hang-after 5.
EXPECTED_FAILURES = {name: reason for reason, names in _BY_REASON.items() for name in names}
