"""Waits on a GPU, in CUDA or NCCL."""

from futextrace.waits.cuda import driver
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime("CUDA", Level.PARALLEL, (driver.decode,), driver.is_present)
