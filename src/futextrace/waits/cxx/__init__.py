"""Waits in the C++ runtime that are more than the C library's."""

from futextrace.waits.cxx import atomics, future, guards
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime("C++", Level.NATIVE, (future.decode, guards.decode, atomics.decode))
