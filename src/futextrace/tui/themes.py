"""Light and dark. Text names the ANSI colours, and each theme says what they look like."""

import os

from rich.terminal_theme import TerminalTheme
from textual.theme import Theme


def _palette(background: str, foreground: str, colours: str) -> TerminalTheme:
    def rgb(colour: str) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(colour)
        return red, green, blue

    return TerminalTheme(rgb(background), rgb(foreground), [rgb(c) for c in colours.split()])


# Black, red, green, yellow, blue, magenta, cyan, white.
DARK_PALETTE = _palette(
    "1c1c1c", "dadada", "1c1c1c ff6b6b 87c787 e5c07b 6cb0f0 c792ea 67c5d0 dadada"
)
LIGHT_PALETTE = _palette(
    "ffffff", "202020", "202020 c41a1a 1c7430 8a5a00 1159b3 8430b0 00707d ffffff"
)

DARK = Theme(
    name="dark",
    primary="#6cb0f0",
    foreground="#dadada",
    background="#1c1c1c",
    surface="#303030",
    panel="#303030",
    dark=True,
)
LIGHT = Theme(
    name="light",
    primary="#1159b3",
    foreground="#202020",
    background="#ffffff",
    surface="#e8e8e8",
    panel="#e8e8e8",
    dark=False,
)


def terminal_theme() -> str:
    """Some terminals give the number of their background colour in COLORFGBG."""
    background = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    return LIGHT.name if background in ("7", "15") else DARK.name
