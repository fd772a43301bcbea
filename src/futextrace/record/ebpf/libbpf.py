"""The libbpf that comes with BCC, for BTF and the ring buffer."""

import ctypes
from functools import cache
from typing import Any

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf.compiler import INSTALL

_LIBRARIES = ("libbpf.so.1", "libbpf.so.0", "libbcc.so.0")  # some builds of BCC have it inside


@cache
def _library() -> ctypes.CDLL:
    for name in _LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise ProbesUnavailable("BCC's libraries are not installed.", INSTALL)


def function(name: str, result: Any, *parameters: Any) -> Any:
    try:
        return ctypes.CFUNCTYPE(result, *parameters, use_errno=True)((name, _library()))
    except AttributeError:
        raise ProbesUnavailable(f"This libbpf has no {name}.", "Upgrade it and BCC.") from None
