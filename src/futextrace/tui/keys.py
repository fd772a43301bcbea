"""The keys: what each does, and how the help describes it."""

from typing import NamedTuple


class Keys(NamedTuple):
    shown: str
    meaning: str
    actions: dict[str, str]  # by character, or by Textual's name for a key that prints none


KEYS = (
    Keys("1 … 7", "go to a page", {str(number + 1): f"page({number})" for number in range(7)}),
    Keys(
        "↑ ↓ j k", "select", {"up": "move(-1)", "k": "move(-1)", "down": "move(1)", "j": "move(1)"}
    ),
    Keys(
        "PgUp …",
        "PgDn, Home and End too",
        {"pageup": "turn(-1)", "pagedown": "turn(1)", "home": "turn(-99999)", "end": "turn(99999)"},
    ),
    Keys("enter", "follow a wait, open a group", {"enter": "enter"}),
    Keys("esc", "go back, clear the filter", {"escape": "retreat", "backspace": "retreat"}),
    Keys("n N", "next, previous finding", {"n": "option('next')", "N": "option('previous')"}),
    Keys("/", "filter by any words", {"/": "ask('filter')"}),
    Keys("s", "sort the threads", {"s": "option('sort')"}),
    Keys("i", "show idle threads and pipes", {"i": "option('idle')"}),
    Keys("g", "group threads or lanes", {"g": "option('group')"}),
    Keys("z", "enlarge the details", {"z": "enlarge", "tab": "enlarge"}),
    Keys("v", "the full report, on page 6", {"v": "option('verbose')"}),
    Keys("space", "play or pause", {" ": "play"}),
    Keys("← →", "step through time", {"left": "step(-1)", "right": "step(1)"}),
    Keys(
        "[ ]",
        "ten steps",
        {"[": "step(-10)", "]": "step(10)", "shift+left": "step(-10)", "shift+right": "step(10)"},
    ),
    Keys("< >", "the beginning, the end", {"<": "seek(0)", ">": "latest"}),
    Keys("h", "the start of the hang", {"h": "hang"}),
    Keys("t", "go to a time", {"t": "ask('time')"}),
    Keys(
        "+ -",
        "zoom the timeline",
        {"+": "option('closer')", "=": "option('closer')", "-": "option('further')"},
    ),
    Keys("w", "save a trace (live only)", {"w": "save"}),
    Keys("c", "copy the report", {"c": "copy"}),
    Keys("d", "dark or light", {"d": "switch_theme"}),
    Keys("?", "this help", {"?": "help", "f1": "help"}),
    Keys("q", "quit; the job goes on", {"q": "quit", "ctrl+c": "quit", "ctrl+q": "quit"}),
)
ACTIONS = {key: action for keys in KEYS for key, action in keys.actions.items()}
