"""What is said of a cause. Each type of cause registers the function that says it."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

from futextrace.analysis.actors import Thread
from futextrace.analysis.causes import Cause
from futextrace.analysis.job import Job


class Story(NamedTuple):
    summary: str
    advice: str
    details: Sequence[str] = ()
    opens_with_death: bool = False


@singledispatch
def tell(cause: Cause, job: Job, culprits: Sequence[Thread]) -> Story:
    """`culprits` are those of every root that has this cause."""
    raise NotImplementedError(type(cause))
