"""Turns the names of symbols into the names that programmers wrote."""

import re
from collections.abc import Callable

_MAX_LENGTH = 1000
# What compilers append to the copies and parts of a function. Go's own names have dots too.
_CLONE_SUFFIX = re.compile(
    r"(\.(cold|isra|part|constprop|lto_priv|localalias|llvm|__uniq|specialized|\d+)\b)+$"
)
_QUALIFIERS = re.compile(r"( const| volatile| &&| &)+$")
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
# Text whose brackets and spaces are not structure.
_LITERAL = re.compile(
    r"\(anonymous namespace\)|\boperator(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| [\w: ]+)( (?=<))?|->"
)
_STRUCTURE = re.compile(r"[<({\[\]})> ]")
_THUNK = re.compile(r"^(non-virtual|virtual|covariant return) thunk to ")
# gfortran's names. A suffix marks a part of the procedure, such as an OpenMP region.
_FORTRAN_MEMBER = re.compile(r"__([a-z][\w.]*?)_MOD_(\w.*)")
_FORTRAN_EXTERNAL = re.compile(r"([a-z][a-z0-9_]*)_(\..*)?")
FORTRAN_PROGRAM = "MAIN__"


def plain_name(symbol: str) -> str:
    """Without the version, the compiler's suffixes and glibc's prefix for its internal aliases."""
    return _CLONE_SUFFIX.sub("", symbol.partition("@")[0]).removeprefix("__GI_") or symbol


def fortran_name(symbol: str, has_fortran: Callable[[], bool]) -> str:
    """`__grid_MOD_halo` becomes `grid::halo`, and `solve_` becomes `solve`."""
    if member := _FORTRAN_MEMBER.fullmatch(symbol):
        return f"{member[1]}::{member[2]}"
    external = _FORTRAN_EXTERNAL.fullmatch(symbol)
    # A C function's name can end in an underscore too.
    return external[1] + (external[2] or "") if external and has_fortran() else symbol


def without_parameters(demangled: str) -> str:
    """`void ns::f<int>(int) const` becomes `ns::f<int>`."""
    name = _QUALIFIERS.sub("", _ABI_TAG.sub("", _THUNK.sub("", demangled)))
    masked = _LITERAL.sub(lambda match: "x" * len(match[0]), name)
    depth, start, parameters = 0, 0, len(name)
    for match in _STRUCTURE.finditer(masked):
        position, character = match.start(), match[0]
        if character == " ":
            if depth == 0 and not masked.startswith((" const", " &"), position):
                start = position + 1  # what came before was a template's return type
        elif character in "<({[":
            if depth == 0 and character == "(":
                parameters = position
            depth += 1
        else:
            depth -= 1
    if name.endswith(")") and start < parameters:
        name = name[start:parameters]
    name = _RUST_HASH.sub("", name)
    return name if len(name) <= _MAX_LENGTH else _without_template_arguments(name)[:_MAX_LENGTH]


def _without_template_arguments(name: str) -> str:
    masked = _LITERAL.sub(lambda match: "x" * len(match[0]), name)
    depth, kept = 0, []
    for character, structure in zip(name, masked, strict=True):
        depth -= structure == ">"
        if depth == 0:
            kept.append("<..." if structure == "<" else character)
        depth += structure == "<"
    return "".join(kept)
