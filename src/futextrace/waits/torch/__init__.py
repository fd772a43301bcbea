"""Waits on other ranks, in torch.distributed."""

import re

from futextrace.waits.runtime import Level, Runtime, has_library
from futextrace.waits.torch import gloo, rendezvous

_LIBRARY = re.compile(r".*torch")

RUNTIME = Runtime(
    "torch",
    Level.PARALLEL,
    (rendezvous.decode_agent, gloo.decode),
    lambda sample: has_library(sample, _LIBRARY),
)
