"""Waits in OpenMP."""

from futextrace.waits.openmp import teams
from futextrace.waits.runtime import Level, Runtime, has_library

RUNTIME = Runtime(
    "OpenMP", Level.NATIVE, (teams.decode,), lambda sample: has_library(sample, teams.LIBRARY)
)
