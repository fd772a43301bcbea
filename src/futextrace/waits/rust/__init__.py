"""Waits in Rust's standard library and its thread pools. They are told apart by symbol names."""

from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.rust import pools, std

RUNTIME = Runtime("Rust", Level.NATIVE, (pools.decode, std.decode))
