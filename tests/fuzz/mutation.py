"""Changes to a trace that leave it well formed, and so reach the analysis."""

from msgspec import DecodeError, msgpack

from tests.fuzz.target import BETWEEN_PAYLOADS

_EXTREMES = {
    int: (0, 1, -1, 2, 64, 1 << 31, (1 << 64) - 1, -(1 << 63)),
    float: (0.0, -1.0, 1e-300, 1e9, 1e300, float("inf"), float("nan")),
    str: ("", ":", "/", "\x1b[2J", "0x1", "x" * 300, "mem:", "shared:1", "socket:", "²"),
}


def mutate(data, random, donor=b""):
    """Remove, repeat or replace a few values, often by ones that `donor` has under that name."""
    payloads = _decoded(data)
    places = list(_places(payloads))
    pool = [(_role(place), place[0][place[1]]) for place in [*places, *_places(_decoded(donor))]]
    if not places:
        return data
    for _ in range(random.randint(1, 4)):
        place = random.choice(places)
        parent, key, _ = place
        if key not in (parent if isinstance(parent, dict) else range(len(parent))):
            continue
        role, choice = _role(place), random.random()
        if choice < 0.2:
            del parent[key]
        elif choice < 0.3 and isinstance(parent[key], dict):
            (name, _), value = random.choice(pool)
            parent[key][str(name)] = _copy(value)
        elif choice < 0.4 and isinstance(parent, list):
            parent.insert(key, _copy(random.choice([v for r, v in pool if r == role] or [None])))
        elif choice < 0.6 and role[1] in _EXTREMES:
            parent[key] = random.choice(_EXTREMES[role[1]])
        else:
            parent[key] = _copy(random.choice([v for r, v in pool if r == role] or [None]))
    return BETWEEN_PAYLOADS.join(map(msgpack.encode, payloads))


def _decoded(data):
    try:
        return [msgpack.decode(payload) for payload in data.split(BETWEEN_PAYLOADS)]
    except (DecodeError, UnicodeError, RecursionError, TypeError):
        return []


def _places(value, name="", depth=0):
    """Each value below the payloads' two lists, as (container, key, nearest field name)."""
    if isinstance(value, dict | list) and depth < 12:
        for key in value if isinstance(value, dict) else range(len(value)):
            label = key if isinstance(value, dict) else name if depth > 1 else f"list {key}"
            if depth > 1 and key != "type":
                yield value, key, label
            yield from _places(value[key], label, depth + 1)


def _role(place):
    parent, key, label = place
    return label, type(parent[key])


def _copy(value):
    return msgpack.decode(msgpack.encode(value))
