"""Waits in CPython and its libraries."""

from futextrace.waits.python import pools, registry, semlocks
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime(
    "CPython",
    Level.INTERPRETER,
    (registry.decode,),
    lambda sample: interpreter_of(sample) is not None,
    lambda sample: (*semlocks.read_claims(sample), *pools.read_tasks(sample)),
)
