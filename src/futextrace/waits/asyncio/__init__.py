"""asyncio: its loops, and their tasks as actors. Checked against CPython 3.8 to 3.15."""

from futextrace.waits import python
from futextrace.waits.asyncio import samples
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime(
    "asyncio",
    Level.INTERPRETER,
    is_present=lambda sample: python.RUNTIME.is_present(sample),
    tasks=samples.read_tasks,
)
