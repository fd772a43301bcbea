"""Numbers and evidence, as people read them."""

from collections.abc import Iterable

from futextrace.model.state import Evidence

EVIDENCE: dict[Evidence, str] = {
    "memory": "read from memory",
    "kernel": "from the kernel",
    "history": "inferred from history",
    "stack": "inferred from stacks",
    "elimination": "inferred by elimination",
}


def is_guess(evidence: Evidence) -> bool:
    return evidence not in ("memory", "kernel")


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural}"


def ranges(numbers: Iterable[int], limit: int = 8) -> str:
    """As in "0-2,4-7", with at most `limit` runs."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    shown = [str(low) if low == high else f"{low}-{high}" for low, high in runs[:limit]]
    return ",".join(shown) + (",…" if len(runs) > limit else "")


def listed(items: Iterable[str], limit: int = 3) -> str:
    """The first few distinct items."""
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest
