"""Waits in CPython and its libraries."""

from futextrace.waits.python import registry, semlocks
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime(
    "CPython",
    Level.INTERPRETER,
    (registry.decode,),
    lambda scene: interpreter_of(scene) is not None,
    semlocks.read_claims,
)
