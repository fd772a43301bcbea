"""Keeps text from a target or a trace as text."""

import re
import unicodedata

# Controls, formatting (bidi overrides, zero-width characters), surrogates and line separators.
_ACTIVE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_UNUSUAL = re.compile(r"[^\x20-\x7e]")
_ASCII = str.maketrans(
    dict(zip("┌└├│─▶▼→←↔×—–·“”‘’µ", "+++|->v><=x--.\"\"''u", strict=True))
    | {"…": "...", "→": "->", "←": "<-", "↔": "<->"}
)


def plain(text: str) -> str:
    """One line that a terminal only prints: whatever it could act on is spelt out."""
    return text if text.isprintable() else _UNUSUAL.sub(_spelt_out, text)


def clip(text: str, limit: int) -> str:
    """`plain(text)` in at most `limit` characters."""
    text = plain(text[: limit + 1])
    return text if len(text) <= limit else text[: max(0, limit - 1)] + "…"


def for_encoding(text: str, encoding: str | None) -> str:
    """`text` as a stream with this encoding can take it, with ASCII for the drawing if need be."""
    encoding = encoding or "ascii"
    try:
        text.encode(encoding)
    except UnicodeError:
        return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return text


def _spelt_out(match: re.Match[str]) -> str:
    character = match.group()
    if unicodedata.category(character) in _ACTIVE or character in "\ufffe\uffff":
        return character.encode("unicode_escape").decode()
    return character
