"""Undoes Cython's name mangling."""

import re

_FUNCTION = re.compile(r"__pyx_(?:fuse_[\d_]+__pyx_)?(pw|pf|gb|f)_(\w+)")
_NUMBERED = re.compile(r"(\d{1,4})(\w+)")


def source_name(symbol: str, binary: str) -> str | None:
    """ "recv_msg" for __pyx_pw_3rpc_1recv_msg, or None if the symbol is not such a function.

    Scopes are written as a length, a name and "_". A `def` then has a serial number, which can
    look like one more length.
    """
    match = _FUNCTION.match(symbol)
    if not match:
        return None
    form, rest = match.groups()
    module = binary.partition(".")[0]
    inside_module = False
    while numbered := _NUMBERED.fullmatch(rest):
        length, text = int(numbered[1]), numbered[2]
        scope, after = text[:length], text[length + 1 :]
        fits = text[length : length + 1] == "_" and bool(after)
        if form in ("pw", "gb"):
            is_scope = after[:1].isdigit()
        else:  # the first `def` of a scope has no number, and no `cdef` has one
            is_scope = form == "f" or not inside_module or after[:1].isdigit()
            is_scope = is_scope or scope.lstrip("_")[:1].isupper()
        if not (fits and is_scope):
            return text
        inside_module = inside_module or scope == module or not after[:1].isdigit()
        rest = after
    return rest
