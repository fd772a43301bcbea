"""Waits on other ranks, in MPI."""

from futextrace.waits.mpi import blocking_calls
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime("MPI", Level.PARALLEL, (blocking_calls.decode,), blocking_calls.is_present)
