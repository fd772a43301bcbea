"""Whether a package is of a release series that its decoder knows."""

import re

from futextrace.waits.python.waiter import Waiter

_VERSION = re.compile(r"(\d{1,9})\.(\d{1,9})")


def is_known(waiter: Waiter, package: str, oldest: tuple[int, int], last_major: int) -> bool:
    """Later minor releases pass, so a decoder must still check each thing that it reads."""
    found = _VERSION.match(waiter.interpreter.module(package).attr("__version__").as_str() or "")
    return found is not None and oldest <= (int(found[1]), int(found[2])) < (last_major + 1, 0)
