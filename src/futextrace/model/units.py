"""Times and sizes, worded alike in findings, reports and the UI."""


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    minutes = int(seconds // 60)
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"


def size(amount: int | None) -> str:
    if amount is None:
        return "?"
    for unit, scale in ("GiB", 1 << 30), ("MiB", 1 << 20):
        if amount >= scale:
            return f"{amount / scale:.1f} {unit}"
    return f"{amount:,} B"
